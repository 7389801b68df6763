#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun {

CauseGroup gpu_causes() {
  using enum ClueKind;
  using namespace cause_id;
  std::vector<Cause> causes = {
      {.id = kGpuCountMismatch,
       .headline = "asked for a GPU that is not visible",
       .explanation = "There are more ranks on the node than GPUs that the script can see, or the "
                      "script selects its device by global rank. The high local ranks fail and the "
                      "low ones are stopped.",
       .alternative =
           "a driver that fails to start also hides the GPUs; run `ddprun doctor` in the same "
           "environment",
       .patterns = {{"invalid device ordinal", direct, {"Cuda failure"}},
                    {"Insufficient CUDA devices for DDP"},
                    {"only supported with GPUs, no GPUs found", suggestive},
                    {"No CUDA GPUs are available", suggestive},
                    {"no CUDA-capable device is detected", suggestive},
                    {"No HIP GPUs are available", suggestive},
                    {"AssertionError: Invalid device id", suggestive},
                    {"device >= 0 && device < num_gpus", suggestive},
                    {"but torch.cuda.device_count() is #", suggestive, {"device 0 but"}},
                    {"is out of range for * accelerator", suggestive},
                    {"But your machine only has", suggestive},
                    {"No supported gpu backend found", suggestive},
                    {"GPU id must be less than", suggestive}},
       .raised_as = {"AssertionError", "ValueError"},
       .fixes = {{"make --nproc-per-node match the visible GPUs, or use --nproc-per-node gpu"},
                 {"select the device by LOCAL_RANK, not RANK, and do not set CUDA_VISIBLE_DEVICES "
                  "inside the script"},
                 {"in Docker, start the container with --gpus all", Platform::docker},
                 {"under Slurm, ask for the GPUs with --gpus-per-node", Platform::slurm}},
       .leads_to = {"duplicate-gpu"}},

      {.id = kGpuPeerHidden,
       .headline = "could not reach another rank's GPU, which is hidden from it",
       .explanation = "NCCL connects the GPUs of one machine directly, and fails to if a rank may "
                      "not open its neighbour's. Slurm's device cgroups hide the other tasks' GPUs "
                      "under --gpus-per-task or --gpu-bind, and so does a container for each rank. "
                      "The script's choice of device is not at fault.",
       .alternative =
           "NCCL has the same error for other faults of the driver; rerun with NCCL_DEBUG=INFO",
       .patterns = {{"Cuda failure # 'invalid device ordinal'", suggestive},
                    {"Cuda failure 'invalid device ordinal'", suggestive}},
       .fixes = {{"under Slurm, ask for --gpus-per-node in place of --gpus-per-task, or add "
                  "--gpu-bind=none",
                  Platform::slurm},
                 {"let each rank see all of the job's GPUs on its machine, or set "
                  "NCCL_P2P_DISABLE=1, which is slower"}}},

      {.id = "duplicate-gpu",
       .headline = "shared one GPU with another rank, which NCCL refuses",
       .explanation =
           "Two ranks of one NCCL communicator used the same device. With enough GPUs, the script "
           "never selected one or has one hard-coded. With too few, it wraps round.",
       .alternative = "NCCL reports other misuse in the same words; rerun with NCCL_DEBUG=WARN",
       .patterns = {{"Duplicate GPU detected", fatal},
                    {"Multiple Ranks are using the same GPU", fatal},
                    {"ncclInvalidUsage", wrapper},
                    {"NCCL error in: * invalid usage", wrapper}},
       .fixes = {{"call torch.cuda.set_device(int(os.environ['LOCAL_RANK'])) before the first "
                  "collective"},
                 {"start no more ranks than there are GPUs, and repeat no entry in "
                  "CUDA_VISIBLE_DEVICES"}}},

      {.id = "gpu-peer-access",
       .headline = "could not connect two GPUs directly",
       .explanation =
           "NCCL or the script asked for peer-to-peer access that these two GPUs do not have: "
           "consumer cards, a virtual machine, or a rank that sees only its own GPU.",
       .alternative = "the script may have caught this error and failed for another reason",
       .patterns = {{"peer access is not supported between these two devices"},
                    {"peer mapping resources exhausted"}},
       .fixes = {{"set NCCL_P2P_DISABLE=1, and let every rank see all of the job's GPUs on its "
                  "machine"}}},

      {.id = "nvlink-fabric",
       .headline = "could not use the NVLink fabric",
       .explanation =
           "NCCL found NVSwitch multicast (NVLS) or NVLink between machines (MNNVL), but the "
           "fabric manager or IMEX does not serve it. The network's interfaces are not at fault.",
       .alternative = "some releases of NCCL print this and go on without the fabric",
       .patterns = {{"Failed to bind NVLink SHARP (NVLS) Multicast memory"},
                    {"transport/nvls.cc:# NCCL WARN Cuda failure", suggestive},
                    {"MNNVL (cliqueSize #) is available but not"}},
       .fixes = {{"set NCCL_NVLS_ENABLE=0 to go on, and have the fabric manager and the NVSwitches "
                  "checked"}},
       .details =
           {{.name = "imex",
             .when = {"MNNVL"},
             .fixes = {{"give the job an IMEX channel (/dev/nvidia-caps-imex-channels) and check "
                        "`nvidia-imex-ctl -N`; NCCL_MNNVL_ENABLE=0 goes on without it"}}}},
       .explains = {kCudaError, kNcclError}},

      {.id = kGpuComputeMode,
       .headline = "was denied a GPU that another process has taken",
       .explanation = "A GPU's compute mode forbids all processes, or allows only one.",
       .alternative = "a GPU that needs a reset gives the same error; `nvidia-smi -q -d COMPUTE` "
                      "shows the mode",
       .patterns = {{"CUDA-capable device(s) is/are busy or unavailable"},
                    {"all CUDA-capable devices are busy or unavailable"}},
       .fixes = {{"give each rank a GPU of its own before it touches CUDA, use another GPU, or "
                  "have root run `nvidia-smi -c DEFAULT`"}}},

      {.id = kCudaOom,
       .headline = "ran out of GPU memory",
       .explanation =
           "An allocation on the GPU failed. The model or batch is too large, a leftover "
           "process holds the memory, or several ranks use one GPU.",
       .alternative = "the script may have caught this error and failed for another reason",
       .patterns = {{"CUDA out of memory", direct, {"more than 1EB"}},
                    {"HIP out of memory"},
                    {"HIP error: out of memory"},
                    {"HIP failure 'out of memory'"},
                    {"hipErrorOutOfMemory"},
                    {"OutOfMemoryError: Allocation on device"},
                    {"No executable batch size found", suggestive},
                    {"CUDA error: out of memory"},
                    {"Cuda failure 'out of memory'"},
                    {"Cuda failure # 'out of memory'"},
                    {"Failed to CUDA calloc"},
                    {"CUDA_ERROR_OUT_OF_MEMORY"},
                    {"cudaErrorMemoryAllocation"},
                    {"cuda runtime error (2) : out of memory"},
                    {"Triton Error [CUDA]: out of memory"},
                    {"CUDA error(2), out of memory"},
                    {"Out of memory error on GPU"},
                    {"HAMI-core ERROR * Device # OOM", suggestive},
                    {"CUBLAS_STATUS_ALLOC_FAILED", suggestive},
                    {"CUDNN_STATUS_ALLOC_FAILED", suggestive},
                    {"XPU out of memory"},
                    {"NPU out of memory"},
                    {"MLU out of memory"},
                    {"MUSA out of memory"},
                    {"MPS backend out of memory"},
                    {"UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"},
                    {"Ran out of memory in memory space hbm"},
                    {"PT_DEVMEM Allocation failed"}},
       .fixes =
           {{"look in nvidia-smi for a leftover process, or for several ranks on GPU 0"},
            {"use smaller batches or sequences, activation checkpointing, sharding or offloading"}},
       .details = {{.name = "held-by-others",
                    .fixes = {{"by these figures, other processes hold much of that GPU; look in "
                               "nvidia-smi for a leftover job, or for ranks that all use GPU 0"}}},
                   {.name = "fragmented",
                    .fixes = {{"PyTorch had enough memory reserved, but in small pieces; set "
                               "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
                              {"if that is not enough, use smaller batches or sequences"}}},
                   {.name = "too-large",
                    .fixes = {{"this rank itself fills the GPU; use smaller batches or sequences, "
                               "activation checkpointing, sharding or offloading"}}}},
       .explains = {kCudaError}},

      {.id = "cuda-illegal-access",
       .headline = "ran a GPU kernel that touched invalid memory",
       .explanation = "A kernel read or wrote outside its buffers. The process cannot use the GPU "
                      "afterwards, so later errors and signals are consequences. Kernels run "
                      "asynchronously, so the Python stack may point past the culprit.",
       .alternative = "if it follows one physical GPU from job to job, it is the hardware",
       .patterns = {{"illegal memory access was encountered", sticky},
                    {"CUDA error: misaligned address", sticky},
                    {"CUDA_ERROR_ILLEGAL_ADDRESS", sticky},
                    {"cudaErrorIllegalAddress", sticky},
                    {"HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION", sticky},
                    {"HSA_STATUS_ERROR_MEMORY_FAULT", sticky},
                    {"Memory access fault by GPU node", sticky}},
       .printed_by = {"by GPU node", "aborting with error"},
       .fixes =
           {{"rerun with CUDA_LAUNCH_BLOCKING=1 to find the kernel, then change the version of "
             "its library"},
            {"if it follows one physical GPU from job to job, have that GPU checked"}}},

      {.id = "cuda-device-assert",
       .headline = "failed an assertion inside a GPU kernel",
       .explanation = "A kernel checked its input and stopped, nearly always over an index out of "
                      "range. The exception that follows may blame cuBLAS or NCCL.",
       .alternative = "the same batch on the CPU gives a plain error with the right stack",
       .patterns = {{"block: [#,#,#], thread: [#,#,#] Assertion", sticky},
                    {"device-side assert triggered", sticky},
                    {"Error: * .cu:# Assertion", sticky},
                    {"Assertion `srcIndex < srcSelectDimSize` failed", sticky},
                    {"Assertion `t >= 0 && t < n_classes` failed", sticky}},
       .fixes = {{"keep labels below the class count and token ids below the embedding size"},
                 {"run the batch on the CPU, or with CUDA_LAUNCH_BLOCKING=1, to see the line"}},
       .fault = Fault::program},

      {.id = kCublasFailure,
       .headline = "failed in cuBLAS",
       .explanation = "A matrix routine failed. The library may not match the framework or may "
                      "predate the GPU. A crash during the clean-up is secondary.",
       .alternative =
           "a nearly full GPU, an index out of range or mismatched shapes also surface here; "
           "rerun with CUDA_LAUNCH_BLOCKING=1",
       .patterns = {{"CUBLAS_STATUS_", suggestive, {"ALLOC_FAILED", "STATUS_SUCCESS"}},
                    {"CUBLAS: execution failed", suggestive},
                    {"CUBLAS: not initialized", suggestive},
                    {"CUBLAS error(#)", suggestive},
                    {"cublas runtime error", suggestive},
                    {"HIPBLAS_STATUS_", suggestive, {"ALLOC_FAILED", "STATUS_SUCCESS"}},
                    {"cublasLt ran into an error", suggestive}},
       .fixes = {{"use the cuBLAS that the framework was built with: take other CUDA toolkits off "
                  "LD_LIBRARY_PATH, or reinstall"}}},

      {.id = kCudaDriverMismatch,
       .headline = "could not use the NVIDIA driver",
       .explanation =
           "The driver is missing, is older than the CUDA that PyTorch or NCCL was built for, or "
           "does not match its own libraries. PyTorch may only warn, and then find no GPUs.",
       .alternative = "run `ddprun doctor` to compare the driver with the PyTorch build",
       .patterns = {{"The NVIDIA driver on your system is too old"},
                    {"NVIDIA driver on your system is too old", suggestive},
                    {"driver version is insufficient for CUDA runtime"},
                    {"forward compatibility was attempted on non supported HW"},
                    {"system has unsupported display driver"},
                    {"system not yet initialized"},
                    {"Driver/library version mismatch"},
                    {"Found no NVIDIA driver on your system"},
                    {"PTX was compiled with an unsupported toolchain"},
                    {"CUDA driver is a stub library"}},
       .raised_as = {"AssertionError"},
       .printed_by = {"NVML"},
       .fixes = {{"install a newer driver, or a PyTorch built for an older CUDA; reboot after a "
                  "driver upgrade"},
                 {"for error 802, install and start the fabric manager"},
                 {"in Docker, start the container with --gpus all", Platform::docker}},
       .explains = {kGpuCountMismatch, kCudaError, kUnknown}},

      {.id = kCudaArchMismatch,
       .headline = "used a build that has no code for this GPU",
       .explanation = "PyTorch, NCCL or an extension was compiled without this GPU's architecture.",
       .alternative = "run `ddprun doctor` to compare the GPU's compute capability with the build",
       .patterns = {{"no kernel image is available for execution"},
                    {"Cuda failure 'named symbol not found'"},
                    {"Cuda failure # 'named symbol not found'"},
                    {"CUDA error: named symbol not found", suggestive},
                    {"invalid device function", suggestive},
                    {"hipErrorNoBinaryForGpu"},
                    {"is not compatible with the current PyTorch installation", background}},
       .fixes =
           {{"install a build for this GPU, or rebuild the extension with TORCH_CUDA_ARCH_LIST "
             "set to its capability"}},
       .explains = {kCudaError, kCublasFailure}},

      {.id = kCudaError,
       .headline = "got an error from CUDA",
       .explanation = "A CUDA or cuDNN call failed in a way that fits no other cause.",
       .alternative = "a full GPU, a faulty kernel and failing hardware can all look like this",
       .patterns = {{"CUDA error: unspecified launch failure", suggestive},
                    {"Error: CUDA error:", suggestive, {"CUBLAS", "out of memory"}},
                    {"what(): CUDA error:", suggestive, {"CUBLAS", "out of memory"}},
                    {"with exception: CUDA error:", suggestive, {"CUBLAS", "out of memory"}},
                    {"Error: HIP error:", suggestive},
                    {"what(): HIP error:", suggestive},
                    {"with exception: HIP error:", suggestive},
                    {"aborting with error : HSA_STATUS_ERROR", suggestive},
                    {"Exception by GPU node", suggestive},
                    {"Error: miopenStatus", suggestive},
                    {"Triton Error [CUDA]", suggestive},
                    {"cuda runtime error (#)", suggestive},
                    {"CUDA error(#),", suggestive},
                    {"Cuda failure",
                     suggestive,
                     {"named symbol", "out of memory", "driver version", "device ordinal",
                      "peer access", "busy or unavail"}},
                    {"HIP failure", suggestive, {"out of memory"}},
                    {"CUDNN_STATUS_", suggestive, {"ALLOC_FAILED", "STATUS_SUCCESS"}},
                    {"CUDA unknown error", suggestive},
                    {"Unable to find a valid cuDNN algorithm", suggestive},
                    {"CUDA driver initialization failed", suggestive},
                    {"Unexpected error from cudaGetDeviceCount", suggestive},
                    {"ncclUnhandledCudaError", wrapper},
                    {"unhandled cuda error", wrapper}},
       .fixes =
           {{"rerun with NCCL_DEBUG=WARN and CUDA_LAUNCH_BLOCKING=1, and look for Xid lines in "
             "`dmesg -T`"},
            {"test the GPUs with `ddprun doctor --nccl`"}}},

      {.id = kGpuHardwareFault,
       .headline = "hit a hardware fault in a GPU",
       .explanation = "The GPU reported an uncorrectable memory or link error, or dropped off the "
                      "bus. The kernel log has an Xid line with its bus id. Xids that programs "
                      "cause, such as 13, 31 and 43, do not count.",
       .alternative =
           "the kernel log covers every GPU of the machine; check that its bus id is one of "
           "this job's",
       .patterns = {{"uncorrectable ECC error encountered", decisive},
                    {"uncorrectable NVLink error", decisive},
                    {"has fallen off the bus", decisive},
                    {"Unable to determine the device handle for GPU", decisive},
                    {"GPU is lost", decisive},
                    {"GPU requires reset", decisive},
                    {"nvmlDeviceGetHandleBy * failed: Unknown Error", suggestive},
                    {"over nvlink or a hardware error", suggestive}},
       .printed_by = {"kernel: ", "NVRM: ", "SXid", "NVML", "device handle for GPU"},
       .fixes =
           {{"keep jobs off this GPU, and give its host and bus id to whoever runs the machine"},
            {"under Slurm, resubmit with --exclude=NODE", Platform::slurm},
            {"on Kubernetes, cordon the node", Platform::kubernetes}},
       .explains = {kCudaError, kCublasFailure, kGpuCountMismatch, kCollectiveTimeout, kHang,
                    kNcclNetwork},
       .leads_to = {"cuda-illegal-access"},
       .fault = Fault::hardware},

      {.id = kVgpuLock,
       .headline = "got stuck on the start-up lock of HAMi's vGPU library",
       .explanation = "Under HAMi, each process takes a lock while CUDA starts. A short wait is "
                      "normal. A long one means that /tmp/vgpulock is missing or unwritable, or "
                      "that a killed process left the lock taken.",
       .alternative = "the lock may only have been slow; `ddprun doctor` shows its state",
       .patterns = {{"unified_lock locked, waiting", waiting},
                    {"unified_lock expired", waiting},
                    {"Waiting for postinit lock", waiting},
                    {"Lock shrreg timeout", waiting},
                    {"Waiting for postinit file lock", waiting}},
       .fixes =
           {{"make sure that /tmp/vgpulock exists and is writable in the container; the lock in it "
             "may be another tenant's"},
            {"run `ddprun doctor` to see the lock's state, and upgrade HAMi to 2.8.3 or newer"}},
       .explains = {kHang, kCollectiveTimeout, kRendezvousTimeout}},

      {.id = kVgpuFault,
       .headline = "crashed in HAMi's vGPU library",
       .explanation = "libvgpu.so intercepts CUDA calls, and some of its releases crash when NCCL "
                      "starts. The lines about unified_lock are only delay.",
       .alternative =
           "any native library could have crashed at that moment; if the job runs on whole "
           "GPUs, it was HAMi. Its unified_lock lines are only delay",
       .patterns = {{"HAMI-core ERROR * Illegal device id", fatal},
                    {"HAMI-core ERROR * cuCtxSetCurrent failed", suggestive},
                    {"HAMI-core ERROR * Fail to open shrreg", suggestive},
                    {"/libvgpu/src/", background},
                    {"libvgpu.so(", background},
                    {"libvgpu.c:#)]: Initializing", background}},
       .fixes =
           {{"use whole GPUs, or upgrade HAMi to 2.8.3 or newer"},
            {"NCCL_CUMEM_HOST_ENABLE=0 with NCCL_CUMEM_ENABLE=0 keeps NCCL away from the calls "
             "that crash"}},
       .explains = {kSegfault}}};
  return {"GPUs and their software", std::move(causes)};
}

}  // namespace ddprun
