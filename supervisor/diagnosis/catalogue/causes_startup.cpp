#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup startup_causes() {
  using enum ClueKind;
  using namespace cause_id;
  std::vector<Cause> causes = {
      {.id = kPortInUse,
       .headline = "could not listen on a port that is already taken",
       .explanation = "Another job, a leftover rank or this very job already listens on the port "
                      "of the store.",
       .alternative = "the port may belong to another server that the script starts",
       .patterns = {{"Address already in use"},
                    {"EADDRINUSE"},
                    {"but another process is utilizing it"},
                    {"Only one usage of each socket address"},
                    {"server socket has failed to listen on any local network address",
                     suggestive}},
       .raised_as = {"OSError"},
       .printed_by = {"[Errno ", "server socket"},
       .fixes = {{"choose another port with --master-port, also where the script has one "
                  "hard-coded; on one node, use --standalone"},
                 {"`ss -ltnp` shows which process holds the port"}},
       .details =
           {{.name = "scripts-server",
             .when = {"[Errno "},
             .fixes =
                 {{"a server that the script opens lost the port, not PyTorch's store; open it on "
                   "one rank only, or add LOCAL_RANK to its port; `ss -ltnp` shows who holds it"}}},
            {.name = "launchers-store",
             .within = {"torch/distributed/launcher/"},
             .fixes = {{"the launcher lost its port; choose another with --master-port, or on one "
                        "node use --standalone; `ss -ltnp` shows who holds it"}}},
            {.name = "ranks-store",
             .within = {"init_process_group"},
             .fixes =
                 {{"a rank opened a store of its own; leave init_method and MASTER_PORT to the "
                   "launcher, or give the script a free port; `ss -ltnp` shows who holds it"}}}}},

      {.id = kRendezvousTimeout,
       .headline = "gave up waiting for the others to join",
       .explanation = "Not every node or rank arrived in time. One never started, the address or "
                      "port is wrong or blocked, or the nodes disagree on their number.",
       .alternative =
           "a node that failed before it could join looks the same; read the other nodes' logs",
       .patterns = {{"client socket has timed out after", transport},
                    {"client socket has failed to connect to any network address", transport},
                    {"RendezvousTimeoutError", transport},
                    {"seconds waiting for clients", transport},
                    {"Timed out initializing process group in store based barrier", transport},
                    {"connect() timed out", transport},
                    {"RendezvousConnectionError", wrapper},
                    {"RuntimeError: Socket Timeout", wrapper},
                    {"DistStoreError: Socket Timeout", wrapper},
                    {"Timeout waiting for key:", wrapper},
                    {"DistStoreError: wait timeout after", wrapper},
                    {"Waiting in store based barrier to initialize process group", waiting}},
       .raised_as = {"TimeoutError"},
       .fixes =
           {{"check that every node started with the same --nnodes and endpoint, and that each "
             "can reach that address and port"}},
       .is_about_victims = true},

      {.id = kRendezvousMismatch,
       .headline = "has nodes that disagree on how it is set up",
       .explanation = "The launchers differ in --nnodes, job id, token or protocol version, two "
                      "claim one node rank, or one of them is torchrun.",
       .fixes = {{"start the same ddprun release with the same flags on every node, each with its "
                  "own --node-rank"}},
       .whole_job = true},

      {.id = kRendezvousFailed,
       .headline = "could not form its group of nodes",
       .explanation = "The nodes could not meet, for a reason other than a timeout or a "
                      "disagreement. The report gives it.",
       .fixes = {{"read the reason in the report, and the coordinating node's log"}},
       .whole_job = true},

      {.id = "host-unresolvable",
       .headline = "could not resolve a host name",
       .explanation = "The name of the endpoint, often the machine's own, is not in DNS or "
                      "/etc/hosts. PyTorch's message speaks of IPv6, which is rarely the problem.",
       .alternative =
           "one such line is harmless if the name resolves later; try `getent hosts NAME` on "
           "that node",
       .patterns = {{"network addresses of * cannot be retrieved", waiting},
                    {"ValueError: host not found", suggestive},
                    {"socket.gaierror", suggestive},
                    {"RuntimeError: host not found", suggestive},
                    {"DistNetworkError: * Name or service not known", suggestive}},
       .raised_as = {"ValueError"},
       .fixes = {{"add the name to /etc/hosts or use an address; on one node, use --standalone or "
                  "127.0.0.1"}},
       .explains = {kRendezvousTimeout},
       .whole_job = true},

      {.id = kNestedLaunch,
       .headline = "started more ranks from inside a launcher",
       .explanation = "The script calls mp.spawn, or runs a launcher, though a launcher already "
                      "started one copy of it per GPU. The copies then fight over ports and GPUs.",
       .alternative =
           "the port or GPU may be held by another job, and the script's children may not be ranks",
       .fixes = {{"turn off the script's own spawning, or run it with plain python"},
                 {"under Slurm, start one launcher per node", Platform::slurm}},
       .leads_to = {kPortInUse, "duplicate-gpu"}},

      {.id = kLocalRankArgument,
       .headline = "disagreed with the launcher about the --local-rank argument",
       .explanation = "torch.distributed.launch passes --local_rank=N before PyTorch 2.0 and "
                      "--local-rank=N from then on. torchrun and ddprun pass neither.",
       .alternative = "other arguments may be wrong too",
       .patterns = {{"unrecognized arguments: * --local-rank", fatal},
                    {"arguments are required: * --local_rank", fatal},
                    {"not used by the HfArgumentParser: * --local-rank"},
                    {"no such option: --local-rank", fatal},
                    {"Unknown command line flag 'local_rank'", fatal},
                    {"Could not consume arg: --local-rank", fatal}},
       .raised_as = {"ValueError"},
       .printed_by = {": error:", "Some specified arguments"},
       .fixes =
           {{"read int(os.environ['LOCAL_RANK']) in the script, and make the argument optional "
             "under both spellings"},
            {"--legacy-launch passes the argument, and --legacy-launch --use-env does not"}},
       .fault = Fault::program},

      {.id = "launch-env-missing",
       .headline = "was started without a launcher",
       .explanation =
           "The script expects RANK, WORLD_SIZE and the other variables that a launcher sets.",
       .alternative =
           "something between the launcher and the script may have cleared the environment",
       .patterns = {{"env:// rendezvous: environment variable * expected, but not set"},
                    {"KeyError: 'LOCAL_RANK'"},
                    {"KeyError: 'RANK'"},
                    {"KeyError: 'WORLD_SIZE'"},
                    {"KeyError: 'MASTER_ADDR'"},
                    {"KeyError: 'MASTER_PORT'"}},
       .raised_as = {"ValueError"},
       .raised_in = {"os.py", "<frozen os>", "torch/distributed", "torch\\distributed"},
       .printed_by = {"initializing torch.distributed"},
       .fixes = {{"start it with `ddprun --nproc N SCRIPT`"}},
       .whole_job = true,
       .fault = Fault::program},

      {.id = kBackendUnavailable,
       .headline = "asked for a backend that this PyTorch lacks",
       .explanation =
           "Builds for Windows, macOS and CPUs have no NCCL, and MPI needs a build from source.",
       .alternative = "run `ddprun doctor` to see which PyTorch the job uses",
       .patterns = {{"Distributed package doesn't have * built in"},
                    {"Torch not compiled with CUDA enabled", suggestive},
                    {"has no attribute '_cuda_setDevice'", suggestive},
                    {"use_libuv was requested but PyTorch was"}},
       .raised_as = {"AssertionError", "AttributeError"},
       .fixes = {{"use the gloo backend, or install a CUDA build of PyTorch on Linux"}},
       .details = {{.name = "libuv",
                    .when = {"libuv"},
                    .headline = "asked for libuv, which this PyTorch lacks",
                    .fixes = {{"set USE_LIBUV=0, or use a build of PyTorch for Linux"}}}}},

      {.id = kMissingModule,
       .headline = "could not import a Python module",
       .explanation = "The module is not installed for the interpreter that ran the ranks, which "
                      "may not be the one you meant.",
       .alternative = "the script may have caught this error and failed for another reason",
       .patterns = {{"ModuleNotFoundError: No module named"},
                    {"ImportError: No module named"},
                    {"torchrun: not found", suggestive},
                    {"torchrun: command not found", suggestive},
                    {"Error while finding module specification for", fatal},
                    {"/python: No module named", fatal},
                    {"/python#: No module named", fatal},
                    {"/python#.#: No module named", fatal}},
       .raised_as = {"ModuleNotFoundError", "ImportError"},
       .printed_by = {"/bin"},
       .fixes = {{"use the right environment, or name its python in PYTHON_EXEC; otherwise install "
                  "the module, "
                  "or add its folder to PYTHONPATH"}},
       .details = {{.name = "module-version",
                    .fixes = {{"the package is installed, but has no such part; install the "
                               "version that the importing code needs, and check that no file of "
                               "yours has the package's name"}}}},
       .is_failed_import = true,
       .fault = Fault::program},

      {.id = kMissingLibrary,
       .headline = "could not load a native library",
       .explanation =
           "A shared library is missing or lacks a symbol. A c10 or at:: symbol means an "
           "extension built for another PyTorch. A missing library in an extension cache "
           "means that an earlier build failed.",
       .alternative = "optional libraries fail in the same words without harm",
       .patterns = {{"Error: * cannot open shared object file", direct, {"ignored"}},
                    {"Could not load library libcudnn", fatal},
                    {"Error: * .so.#: symbol", suggestive},
                    {"error while loading shared libraries", fatal},
                    {"undefined symbol:"},
                    {"version `GLIBCXX_#"},
                    {"version `GLIBC_#"},
                    {"version `CXXABI_#"},
                    {"not defined in file * with link time reference"},
                    {"DLL load failed"}},
       .raised_as = {"ImportError", "OSError", "AttributeError"},
       .printed_by = {".so"},
       .fixes = {{"reinstall or rebuild that library for the installed PyTorch and CUDA, and check "
                  "LD_LIBRARY_PATH"}},
       .details = {{.name = "old-libstdc++",
                    .when = {"GLIBCXX_", "CXXABI_"},
                    .fixes = {{"the libstdc++ that was loaded is older than this library needs; "
                               "put a newer one first on LD_LIBRARY_PATH, such as "
                               "$CONDA_PREFIX/lib's, or load a newer gcc module"}}},
                   {.name = "old-glibc",
                    .when = {"GLIBC_"},
                    .fixes = {{"this library was built for a newer system; build it here from "
                               "source, or run in a newer container"}}}},
       .is_failed_import = true},

      {.id = kScriptNotFound,
       .headline = "could not open the script",
       .explanation =
           "The path does not exist from the job's working folder. It may be a module name, lack a "
           "space before an option, or end in a carriage return from a file saved on Windows.",
       .alternative = "the file may exist on some nodes only",
       .patterns = {{"can't open file * [Errno #]", fatal},
                    {"can't find '__main__' module in", fatal},
                    {"error: execve(): * No such file", fatal},
                    {"bad interpreter: No such file", fatal},
                    {"/bin/env: * No such file or directory", fatal}},
       .printed_by = {"python", "slurmstepd", "/bin"},
       .fixes = {{"correct the path or the working folder, use -m for a module, or convert the "
                  "shell script's line endings"}},
       .details = {{.name = "carriage-return",
                    .when = {"\r", "\\r'", "\\r’", "^M"},
                    .fixes = {{"the name ends in a carriage return, as in a script saved on "
                               "Windows; convert that script with dos2unix"}}}},
       .fault = Fault::program},

      {.id = kLaunchFailed,
       .headline = "could not be started",
       .explanation = "The launcher could not start a rank or set up what it needs. The report "
                      "names the step and the system's error.",
       .fixes =
           {{"check the interpreter, the program's permissions and the limits on processes and "
             "files; `ddprun doctor` shows them"}},
       .whole_job = true},

      {.id = kArgumentSlip,
       .headline = "has a slip in its command line",
       .explanation =
           "The script refused its arguments, and they hold a blank after a backslash, "
           "a dash from a web page, an unset variable, or a flag that belongs before the script.",
       .alternative = "other arguments may be wrong too",
       .fixes = {{"compare the command with the script's --help"}},
       .leads_to = {kNonzeroExit, kPythonException},
       .whole_job = true},

      {.id = kSshFailed,
       .headline = "could not log in to a host",
       .explanation = "With --hostfile, ssh did not reach a host, or would have had to ask for a "
                      "password or about the host's key.",
       .fixes = {{"make `ssh HOST true` work without a question, for every host in the file"}},
       .whole_job = true},

      {.id = kHostNotReady,
       .headline = "could not be started on a host",
       .explanation = "With --hostfile, ssh logged in, but the host lacks the working folder or "
                      "cannot run the copy of ddprun that it was sent.",
       .fixes = {{"give every host the job's folder at the same path"}},
       .whole_job = true},

      {.id = kBadUsage,
       .headline = "was given a flag or value that ddprun cannot use",
       .explanation =
           "The command line, or a PET_ or DDPRUN_ variable that stands for a flag, is not valid.",
       .fixes = {{"see `ddprun --help`"}},
       .whole_job = true,
       .fault = Fault::program}};
  return {"Starting up", std::move(causes)};
}

}  // namespace ddprun
