#include "launcher/spec/other_launchers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string.hpp>
#include <span>

#include "supervisor/base/strings.h"
#include "supervisor/base/text.h"

namespace ddprun {
namespace {

using TypedWords = std::span<const std::string>;

constexpr std::string_view kAccelerate = "accelerate launch";
constexpr std::string_view kDeepSpeed = "DeepSpeed's launcher";

struct ForeignFlag {
  std::string_view name;  // with underscores; one that ends in one stands for a family
  std::string_view launcher;
  bool takes_value;
  /// A flag, or a variable and "=", for the value to follow. "-" if it is not needed, and empty if
  /// ddprun has no spelling.
  std::string_view ours;
};

// clang-format off
constexpr ForeignFlag kForeignFlags[] = {
  {"--num_processes", kAccelerate, true, "--nproc"},
  {"--num_machines", kAccelerate, true, "--nnodes"},
  {"--machine_rank", kAccelerate, true, "--node-rank"},
  {"--main_process_ip", kAccelerate, true, "--master-addr"},
  {"--main_process_port", kAccelerate, true, "--master-port"},
  {"--multi_gpu", kAccelerate, false, "-"},
  {"--same_network", kAccelerate, false, "-"},
  {"--quiet", kAccelerate, false, "-"},
  {"-q", kAccelerate, false, "-"},
  {"--cpu", kAccelerate, false, "ACCELERATE_USE_CPU=true"},
  {"--debug", kAccelerate, false, "ACCELERATE_DEBUG_MODE=true"},
  {"--enable_cpu_affinity", kAccelerate, false, "ACCELERATE_CPU_AFFINITY=1"},
  {"--gpu_ids", kAccelerate, true, "CUDA_VISIBLE_DEVICES="},
  {"--mixed_precision", kAccelerate, true, "ACCELERATE_MIXED_PRECISION="},
  {"--num_cpu_threads_per_process", kAccelerate, true, "OMP_NUM_THREADS="},
  {"--dynamo_backend", kAccelerate, true, "ACCELERATE_DYNAMO_BACKEND="},
  {"--dynamo_mode", kAccelerate, true, "ACCELERATE_DYNAMO_MODE="},
  {"--config_file", kAccelerate, true, ""},
  {"--use_fsdp", kAccelerate, false, ""},
  {"--use_deepspeed", kAccelerate, false, ""},
  {"--use_megatron_lm", kAccelerate, false, ""},
  {"--use_parallelism_config", kAccelerate, false, ""},
  {"--dynamo_use_", kAccelerate, false, ""},
  {"--fsdp_", kAccelerate, true, ""},
  {"--deepspeed_", kAccelerate, true, ""},
  {"--megatron_lm_", kAccelerate, true, ""},
  {"--parallelism_config_", kAccelerate, true, ""},
  {"--offload_", kAccelerate, true, ""},
  {"--zero_stage", kAccelerate, true, ""},
  {"--zero3_", kAccelerate, true, ""},
  {"--fp8_backend", kAccelerate, true, ""},
  {"--gradient_accumulation_steps", kAccelerate, true, ""},
  {"--gradient_clipping", kAccelerate, true, ""},

  {"--num_gpus", kDeepSpeed, true, "--nproc"},
  {"--num_accelerators", kDeepSpeed, true, "--nproc"},
  {"--num_nodes", kDeepSpeed, true, "--nnodes"},
  {"-H", kDeepSpeed, true, "--hostfile"},
  {"--enable_each_rank_log", kDeepSpeed, true, "--redirects=3 --log-dir"},
  {"--no_local_rank", kDeepSpeed, false, "-"},
  {"--no_ssh_check", kDeepSpeed, false, "-"},
  {"--force_multi", kDeepSpeed, false, "-"},
  {"--include", kDeepSpeed, true, ""},
  {"-i", kDeepSpeed, true, ""},
  {"--exclude", kDeepSpeed, true, ""},
  {"-e", kDeepSpeed, true, ""},
  {"--no_ssh", kDeepSpeed, false, ""},
  {"--ssh_port", kDeepSpeed, true, ""},
  {"--launcher", kDeepSpeed, true, ""},
  {"--launcher_args", kDeepSpeed, true, ""},
  {"--save_pid", kDeepSpeed, false, ""},
  {"--autotuning", kDeepSpeed, true, ""},
  {"--elastic_training", kDeepSpeed, false, ""},
  {"--min_elastic_nodes", kDeepSpeed, true, ""},
  {"--max_elastic_nodes", kDeepSpeed, true, ""},
  {"--bind_cores_to_rank", kDeepSpeed, false, ""},
  {"--bind_core_list", kDeepSpeed, true, ""},
};
// clang-format on

/// What may stand where the script belongs, and what ddprun takes in its place.
constexpr std::pair<std::string_view, std::string_view> kLeadingWords[] = {
    {"python -m torch.distributed.run", ""},
    {"python -m torch.distributed.launch", "--legacy-launch"},
    {"python -m", "-m"},
    {"python", ""},
    {"accelerate launch", ""},
    {"torchrun", ""},
    {"deepspeed", ""},
    {"ddprun", ""},
    {"launch", ""},
    {"run", ""}};

const ForeignFlag* find_foreign_flag(std::string name) {
  if (name.starts_with("--")) std::replace(name.begin() + 2, name.end(), '-', '_');
  for (const ForeignFlag& flag : kForeignFlags) {
    if (flag.name.ends_with('_') ? name.starts_with(flag.name) : name == flag.name) return &flag;
  }
  return nullptr;
}

std::string quoted_words(TypedWords words) {
  std::string text;
  for (const std::string& word : words) text += " " + shell_word(word);
  return text;
}

class Translation {
 public:
  explicit Translation(TypedWords words) : rest_(words) {
    while (!rest_.empty() && rest_[0] != "--") {
      if (!rest_[0].starts_with('-') && !drop_leading_words()) break;
      if (!rest_.empty() && rest_[0].starts_with('-') && rest_[0] != "--") read_flag();
    }
  }

  std::optional<Slip> slip() const {
    if (launcher_.empty() && leading_.empty()) return std::nullopt;
    if (launcher_.empty()) {
      return Slip{fmt::format("'{}' stands where the script belongs; ddprun takes its place",
                              printable(leading_)),
                  "leave it out: " + command()};
    }
    const auto& named = without_spelling_.empty() ? foreign_ : without_spelling_;
    const std::string cause =
        fmt::format("{} {} of {}", printable(fmt::to_string(fmt::join(named, ", "))),
                    named.size() == 1 ? "is a flag" : "are flags", launcher_);
    if (without_spelling_.empty()) return Slip{cause, "in ddprun's spelling: " + command()};
    if (launcher_ == kAccelerate) {
      return Slip{
          cause + ", which only accelerate can read",
          fmt::format("let it start ddprun: {}DDPRUN_REPLACE_TORCHRUN=1 accelerate launch{}{}",
                      own_variables_, for_accelerate_, quoted_words(rest_))};
    }
    return Slip{cause +
                    ", with no counterpart here; --hostfile chooses hosts, and "
                    "CUDA_VISIBLE_DEVICES their GPUs",
                "the rest in ddprun's spelling: " + command()};
  }

 private:
  bool drop_leading_words() {
    if (rest_.size() < 2) return false;
    if (is_named_python(rest_[0])) return drop_python();
    return drop(rest_[0], 1);
  }

  bool drop_python() {
    const size_t count = rest_.size() > 2 && rest_[1] == "-u" ? 2 : 1;  // ranks get -u anyway
    if (rest_[count].starts_with('-') && rest_[count] != "-m") return false;
    if (rest_[0] != "python" && rest_[0] != "python3")
      variables_ += "PYTHON_EXEC=" + shell_word(rest_[0]) + " ";
    return drop("python", count);
  }

  /// `first` stands for `count` of the words.
  bool drop(const std::string& first, size_t count) {
    for (const auto& [phrase, ours] : kLeadingWords) {
      const auto expected = words(phrase);
      const size_t total = count + expected.size() - 1;
      if (expected[0] != first || rest_.size() <= total ||
          !std::equal(expected.begin() + 1, expected.end(), rest_.subspan(count).begin()))
        continue;
      if (leading_.empty())
        leading_ = quoted_words(rest_.first(ours == "-m" ? 1 : total)).substr(1);
      if (!ours.empty()) flags_ += fmt::format(" {}", ours);
      rest_ = rest_.subspan(total);
      return true;
    }
    return false;
  }

  void read_flag() {
    const std::string& word = rest_[0];
    const size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    const Option* own = option_named_by(word);
    const ForeignFlag* foreign = find_foreign_flag(name);
    // One that is neither may be a prefix of torchrun's, most of which take a value.
    const bool takes_value = own != nullptr ? own->kind != Option::Kind::on_off
                                            : foreign == nullptr || foreign->takes_value;
    const bool takes_next = takes_value && equals == std::string::npos && rest_.size() > 1 &&
                            !rest_[1].starts_with("--") && !rest_[1].ends_with(".py");
    const std::string value = takes_next                    ? rest_[1]
                              : equals != std::string::npos ? word.substr(equals + 1)
                                                            : "";
    const std::string typed = quoted_words(rest_.first(takes_next ? 2 : 1));
    rest_ = rest_.subspan(takes_next ? 2 : 1);
    if (own != nullptr && own->origin == Option::Origin::ours &&
        own->flag != Flag::nproc_per_node) {
      own_variables_ +=
          fmt::format("{}={} ", own->variable(), takes_value ? shell_word(value) : "1");
    } else {
      const bool counts_ranks = own != nullptr && own->flag == Flag::nproc_per_node;
      for_accelerate_ += counts_ranks ? " --num_processes " + shell_word(value) : typed;
    }
    if (own == nullptr && foreign != nullptr) return translate(*foreign, name, value);
    flags_ += typed;
    if (own != nullptr && own->flag == Flag::nproc_per_node) has_own_count_ = true;
    if (own != nullptr && own->flag == Flag::nnodes) nodes_ = to_integer(value);
  }

  void translate(const ForeignFlag& flag, const std::string& name, std::string value) {
    if (launcher_.empty()) launcher_ = flag.launcher;
    if (flag.launcher == launcher_) foreign_.push_back(name);
    std::string_view ours = flag.ours;
    constexpr std::string_view kThisHost = "localhost:";
    if ((flag.name == "--include" || flag.name == "-i") && value.starts_with(kThisHost) &&
        !contains(value, "@")) {
      value.erase(0, kThisHost.size());
      ours = "CUDA_VISIBLE_DEVICES=";
    }
    if (flag.name == "--dynamo_backend") boost::to_upper(value);
    if (flag.takes_value && value.empty()) value = "VALUE";
    uses_all_gpus_ |= flag.name == "--multi_gpu" || ours == "CUDA_VISIBLE_DEVICES=";
    if (ours == "--nnodes") nodes_ = to_integer(value);
    if (ours == "--nproc") {
      ranks_ = value;
      counts_all_nodes_ = flag.launcher == kAccelerate;
    } else if (ours.empty()) {
      without_spelling_.push_back(name);
    } else if (ours.starts_with("--")) {
      flags_ += fmt::format(" {} {}", ours, shell_word(value));
    } else if (ours != "-" && value != "all") {
      variables_ += fmt::format("{}{} ", ours, flag.takes_value ? shell_word(value) : "");
    }
  }

  std::string command() const {
    std::string ranks = ranks_.empty() && uses_all_gpus_ && !has_own_count_ ? "gpu" : ranks_;
    if (counts_all_nodes_ && nodes_ > 1) {
      const auto total = to_integer(ranks);
      ranks = total && *total % *nodes_ == 0 ? std::to_string(*total / *nodes_) : "RANKS_PER_NODE";
    }
    return fmt::format("{}ddprun{}{}{}", variables_,
                       ranks.empty() ? "" : " --nproc " + shell_word(ranks), flags_,
                       quoted_words(rest_));
  }

  TypedWords rest_;  // in the end, the script and its arguments
  std::string_view launcher_;
  std::string leading_;
  std::vector<std::string> foreign_;
  std::vector<std::string> without_spelling_;
  std::string variables_;
  std::string flags_;
  std::string own_variables_;  // ddprun's own flags, for a command that accelerate reads
  std::string for_accelerate_;
  std::string ranks_;
  std::optional<int> nodes_;
  bool counts_all_nodes_ = false;
  bool uses_all_gpus_ = false;
  bool has_own_count_ = false;
};

}  // namespace

bool is_named_python(std::string_view program) {
  const std::string_view name = base_name(program);
  return name.starts_with("python") &&
         name.find_first_not_of("0123456789.", 6) == std::string_view::npos;
}

std::optional<Slip> find_habit(const std::vector<std::string>& words) {
  return Translation(words).slip();
}

}  // namespace ddprun
