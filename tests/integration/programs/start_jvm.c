// Starts a JVM inside the calling process, as JPype, PyArrow's HDFS and pyjnius do.
#include <jni.h>

void start_jvm(void) {
  JavaVM* machine;
  JNIEnv* java;
  JavaVMOption options[] = {{"-Djava.class.path=."}, {"-Xmx64m"}, {"-XX:-UsePerfData"}};
  JavaVMInitArgs arguments = {JNI_VERSION_1_8, 3, options, 0};
  JNI_CreateJavaVM(&machine, (void**)&java, &arguments);
  jclass busy = (*java)->FindClass(java, "Busy");
  (*java)->CallStaticVoidMethod(java, busy, (*java)->GetStaticMethodID(java, busy, "start", "()V"));
}
