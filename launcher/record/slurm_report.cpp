#include "launcher/record/slurm_report.h"

#include <filesystem>
#include <vector>

#include "launcher/spec/slurm_job.h"
#include "supervisor/os/files.h"
#include "supervisor/os/random.h"

namespace ddprun {

bool saves_beside_slurm_output(const JobSpec& spec) {
  return !slurm_job_name(spec.environment).empty() && !spec.output.log_dir &&
         spec.report_path.empty();
}

Result<std::string> save_beside_slurm_output(const Report& report, const JobSpec& spec,
                                             const std::string& run_folder) {
  // A batch script may run ddprun many times, and so may each task of a step.
  const std::string name =
      "/ddprun-report-" +
      (spec.rendezvous.step_only
           ? spec.rendezvous.scheduler_step
           : "slurm-" + slurm_job_name(spec.environment) + "-" + os::random_name(8)) +
      ".json";
  std::vector<std::string> paths;
  const std::string output =
      ask_slurm_job(spec.environment, kScontrolHurried).value_or(SlurmJob{}).output;
  if (output.starts_with('/') && !output.starts_with("/dev/"))
    paths.push_back(std::filesystem::path(output).parent_path().string() + name);
  const std::string submitted_in = lookup(spec.environment, "SLURM_SUBMIT_DIR").value_or("");
  if (submitted_in.starts_with('/') && !spec.rendezvous.scheduler_step.empty())
    paths.push_back(submitted_in + name);
  if (!run_folder.empty()) paths.push_back(run_folder + "/ddprun-report.json");
  Result<std::string> saved = std::string();
  for (const std::string& path : paths) {
    const auto error = os::write_file_atomically(path, report_to_json(report));
    if (!error) return path;
    saved = *error;
  }
  return saved;
}

}  // namespace ddprun
