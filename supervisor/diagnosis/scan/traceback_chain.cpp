#include "supervisor/diagnosis/scan/traceback_chain.h"

#include <algorithm>
#include <utility>

#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kMaxTracebackFrames = 40;
constexpr size_t kMaxLinks = 8;
constexpr std::string_view kCut = " [...]";
constexpr size_t kMaxCluesPerLink = 6;
constexpr size_t kMaxMessageBytes = 2000;
constexpr size_t kMaxSourceBytes = 200;

/// The same words mean different things in different places. False if they mean nothing here.
bool reconsider_in(const std::vector<PythonFrame>& frames, Clue& clue, const Catalogue& catalogue) {
  const auto passes_through = [&](std::initializer_list<std::string_view> places) {
    return std::any_of(frames.begin(), frames.end(), [&](const PythonFrame& frame) {
      return contains_any(frame.file, places) || scan::is_one_of(frame.function, places);
    });
  };
  if (clue.cause->id == cause_id::kDiskFull && passes_through({"multiprocessing/synchronize.py"})) {
    clue.cause = &catalogue.at(cause_id::kShmExhausted);  // where Python keeps its locks
  } else if (clue.cause->id == cause_id::kRendezvousTimeout && clue.kind == ClueKind::wrapper) {
    if (passes_through({"num_nodes_waiting", "_exit_barrier"})) {  // the job had long started
      clue.cause = &catalogue.at(cause_id::kPeerLost);
      clue.kind = ClueKind::lost_peer;
    } else if (passes_through({"_assign_worker_ranks", "_create_c10d_store", "next_rendezvous"}) &&
               scan::mentions_any(clue.quote, {"timeout"})) {
      clue.kind = ClueKind::transport;
    }
  }
  // A handler of SIGTERM often raises the same exception as Ctrl-C.
  if (clue.cause->id == cause_id::kInterrupted &&
      (contains(clue.quote, "SIGTERM") ||
       (!frames.empty() && scan::mentions_any(frames.back().function, {"sigterm"})))) {
    clue.cause = &catalogue.at(cause_id::kKilledExternally);
  }
  // A download can fail to resolve a name too.
  return !contains(clue.quote, "gaierror") || frames.empty() ||
         passes_through({"torch/distributed/"});
}

/// NCCL's result codes stand in for a cause only where it gives no reason of its own.
void heed_nccls_reason(Clue& clue, std::string_view message, const Catalogue& catalogue) {
  const std::string_view reason = trim(scan::after(message, "Last error:"));
  if (clue.kind != ClueKind::wrapper || reason.empty() || clue.cause->id == cause_id::kCudaError)
    return;
  const bool is_network = scan::mentions_any(
      reason, {"net/", "net :", "socket", "connect", "ibv_", "bootstrap", "proxy"});
  clue.cause = &catalogue.at(is_network ? cause_id::kNcclNetwork : cause_id::kNcclError);
}

}  // namespace

void TracebackChain::start_link() {
  source_.clear();
  expects_link_ = false;
  raised_ = false;
  handled_frames_ = std::exchange(frames_, {});
}

std::vector<PythonFrame> TracebackChain::stack_before_handler() const {
  if (handled_frames_.empty() || !is_library_file(handled_frames_[0].file)) return stack();
  // A handled exception's traceback starts at the function that caught it.
  const auto handler = std::find_if(frames_.begin(), frames_.end(), [&](const PythonFrame& frame) {
    return frame.file == handled_frames_[0].file && frame.function == handled_frames_[0].function;
  });
  if (handler == frames_.end()) return stack();
  std::vector<PythonFrame> joined(handled_frames_.rbegin(), handled_frames_.rend());
  joined.insert(joined.end(), std::make_reverse_iterator(handler), frames_.rend());
  return joined;
}

void TracebackChain::add_frame(PythonFrame frame) {
  // Markdown takes "<module>" for a tag, which leaves no name.
  // Packages often log the failure of an optional import from their own top level.
  const bool in_script =
      scan::is_one_of(frame.function, {"<module>", ""}) && !is_library_file(frame.file);
  from_top_ |= frames_.empty() && (in_script || frame.function == "_run_module_as_main");
  if (frames_.size() == kMaxTracebackFrames)
    frames_.erase(frames_.begin() + kMaxTracebackFrames / 2);
  frames_.push_back(std::move(frame));
  const auto is_users = [](const PythonFrame& each) {
    return !is_library_file(each.file) && each.file != "<string>";
  };
  wants_source_ = is_users(frames_.back()) || std::ranges::none_of(frames_, is_users);
  if (wants_source_) source_.clear();
}

void TracebackChain::add_source(std::string_view code) {
  if (std::exchange(wants_source_, false)) source_ = scan::start_of(trim(code), kMaxSourceBytes);
}

void TracebackChain::extend_message(std::string_view line) {
  std::string& message = text_.exceptions.back().message;
  const size_t limit = std::min(kMaxMessageBytes, max_bytes_ / 4);
  if (message.size() >= limit || message.ends_with(kCut)) return;
  const std::string_view kept = scan::start_of(line, limit - message.size());
  message.append(message.empty() ? "" : "\n")
      .append(kept)
      .append(kept.size() < line.size() ? kCut : "");
}

void TracebackChain::add_line(std::string_view line) {
  std::vector<std::string>& lines = text_.lines;
  const auto cost = [](const std::string& text) { return text.size() + sizeof(std::string); };
  line_bytes_ += cost(lines.emplace_back(scan::start_of(line, kMaxMessageBytes)));
  if (line_bytes_ > max_bytes_ && !gap_) {
    gap_ = lines.size() / 3;
    lines.emplace(lines.begin() + *gap_, kCut);
  }
  while (line_bytes_ > max_bytes_ && *gap_ + 2 < lines.size()) {
    line_bytes_ -= cost(lines[*gap_ + 1]);
    lines.erase(lines.begin() + *gap_ + 1);
  }
}

void TracebackChain::add_exception(Clue exception, std::string_view message) {
  const std::vector<PythonFrame> frames = stack();
  if (const PythonFrame* frame = user_frame(frames)) exception.frame = *frame;
  // A spawned child reads its work from its parent, and gets too little if the parent is gone.
  if (!frames.empty() && frames[0].function == "_main" &&
      frames[0].file.ends_with("multiprocessing/spawn.py") &&
      contains_any(exception.quote, {"data was truncated", "Ran out of input"})) {
    exception.exception = ExceptionKind::vague;
  }
  if (links_.size() == kMaxLinks) {
    links_.pop_back();
    text_.exceptions.pop_back();
  }
  exception.link = links_.size();
  exception.in_message = true;
  text_.exceptions.push_back({.frame = exception.frame, .source = source_});
  extend_message(message);
  links_.push_back({std::move(exception)});
  raised_ = true;
}

void TracebackChain::add_clue(Clue clue, bool in_headline, const Catalogue& catalogue) {
  if (!reconsider_in(frames_, clue, catalogue)) return;
  Link& link = links_.back();
  link.recognised |= in_headline && clue.has(kSaysWhy);
  clue.frame = link.exception.frame;
  clue.link = link.exception.link;
  if (link.clues.size() < kMaxCluesPerLink) link.clues.push_back(std::move(clue));
}

Handling TracebackChain::handling() const {
  if (from_top_) return Handling::fatal;
  if (handled_) return Handling::handled;
  // Without its header it was cut from a longer log, or torn by another rank's.
  return has_header_ ? Handling::logged : Handling::fatal;
}

std::vector<Clue> TracebackChain::conclude(const Catalogue& catalogue) && {
  const auto is_own_error = [](const Link& link) {
    return !link.recognised && link.exception.exception == ExceptionKind::clear;
  };
  std::vector<Clue> clues;
  const Link* shown = nullptr;  // the exception to report if no pattern says more
  bool is_secondary = false;
  for (const Link& link : links_) {
    // Whichever came first, a rank's own error or one about a peer, brought on the other.
    const bool failed_before = shown && is_own_error(*shown);
    for (Clue clue : link.clues) {
      heed_nccls_reason(clue, text_.exceptions[clue.link].message, catalogue);
      if (failed_before && clue.has(kConcernsPeer)) continue;
      is_secondary |= (clue.has(kConcernsPeer) || clue.kind == ClueKind::stop) && link.recognised;
      clue.reraised = !text_.is_group && &link != &links_.back() && is_own_error(links_.back());
      // A script that does without an import may then fail in its other path.
      if (clue.reraised && clue.cause->is_failed_import &&
          !scan::mentions_any(
              links_.back().exception.quote,
              {"import", "install", "module", "package", "load", "librar", "require"})) {
        continue;
      }
      clues.push_back(std::move(clue));
    }
    if (link.recognised || is_secondary) continue;
    if (!shown || link.exception.exception <= shown->exception.exception) shown = &link;
  }
  const bool explained =
      std::any_of(clues.begin(), clues.end(), [](const Clue& clue) { return clue.has(kSaysWhy); });
  if (shown && (is_own_error(*shown) ? !is_secondary : !explained)) {
    clues.push_back(shown->exception);
  }
  const auto text = std::make_shared<const Traceback>(std::move(text_));
  for (Clue& clue : clues) {
    clue.traceback = text;
    clue.handling = handling();
    clue.from_top = from_top_ && !handled_;
  }
  return clues;
}

}  // namespace ddprun
