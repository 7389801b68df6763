/** Threads that never stop. Each collection halts them with a SIGSEGV that the JVM handles. */
public class Busy {
  static volatile Object kept;

  public static void start() {
    Runnable allocate = () -> { while (true) kept = new byte[1024]; };
    Runnable count = () -> {
      for (long sum = 1; ; kept = sum) {
        for (long i = 0; i < 1000000; i++) sum = sum * 31 + i;
      }
    };
    for (Runnable work : new Runnable[] {allocate, count}) {
      Thread thread = new Thread(work);
      thread.setDaemon(true);
      thread.start();
    }
  }
}
