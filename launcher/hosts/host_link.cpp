#include "launcher/hosts/host_link.h"

#include <fcntl.h>
#include <fmt/format.h>

#include "launcher/hosts/ssh.h"
#include "supervisor/base/json.h"
#include "supervisor/base/strings.h"
#include "supervisor/diagnosis/model/cause_ids.h"

namespace ddprun::hosts {
namespace {

using namespace std::chrono_literals;

constexpr auto kLoginDeadline = 60s;
constexpr auto kCopyDeadline = 600s;
constexpr auto kHostFolderDeadline = 120s;
constexpr auto kSshLastWordsWait = 300ms;  // ssh closes its output before it says why
constexpr size_t kKeptLoginOutput = 4096;

}  // namespace

HostLink::HostLink(os::EventLoop& loop, const HostPlan& plan, const Host& host, Console& console,
                   Listener listener)
    : loop_(loop),
      plan_(plan),
      host_(host),
      console_(console),
      listener_(std::move(listener)),
      starter_(loop),
      sender_(loop),
      timer_(loop) {}

HostLink::~HostLink() { close(); }

void HostLink::open(std::shared_ptr<const Parcel> parcel) {
  parcel_ = std::move(parcel);
  const bool local = is_local(host_, plan_.spec.rendezvous.host_name);
  enter(local ? Stage::copying : Stage::logging_in);
  os::HelperCommand command{"/proc/self/exe", {kAgentWord}, plan_.spec.environment};
  if (local) {
    command.environment.erase("SSH_CONNECTION");  // that is the user's own login
  } else {
    command.arguments = ssh_arguments(host_, parcel_->program.size());
  }
  starter_.run(
      std::nullopt,
      [command, local]() mutable -> Result<os::HelperPipes> {
        if (!local) command.program = os::find_program("ssh", command.environment).value_or("");
        if (command.program.empty()) return Error{"ssh is not on PATH"};
        return os::start_piped_helper(command);
      },
      [this](auto pipes) { on_opened(pipes ? std::move(*pipes) : Error{"out of memory"}); });
}

void HostLink::on_opened(Result<os::HelperPipes> pipes) {
  if (!pipes) return fail(failure_in(stage_, pipes.error().message));
  ::fcntl(pipes->input.get(), F_SETFL, O_NONBLOCK);
  input_ = std::make_shared<os::Fd>(std::move(pipes->input));
  output_.emplace(loop_, std::move(pipes->output), [this] { on_readable(); });
  errors_.emplace(loop_, std::move(pipes->errors), nullptr, nullptr);
}

void HostLink::enter(Stage stage) {
  stage_ = stage;
  timer_.cancel();
  if (stage >= Stage::ready) return;
  const auto deadline = stage == Stage::logging_in ? kLoginDeadline
                        : stage == Stage::copying  ? kCopyDeadline
                                                   : kHostFolderDeadline;
  timer_.start(deadline,
               [=, this] { give_up(fmt::format("no answer for {} s", deadline.count())); });
}

void HostLink::on_readable() {
  for (ConsoleStream* stream : {&console_.out(), &console_.err()}) {
    if (outruns_console_ || !stream->full()) continue;
    paused_ = true;
    output_->pause();
    return stream->when_written(this, [this] { resume(); });
  }
  const auto bytes = read_available(output_->fd());
  if (!bytes) {
    output_.reset();
    return timer_.start(kSshLastWordsWait, [this] { give_up(""); });
  }
  silent_for_ = {};
  if (stage_ > Stage::copying) {
    frames_.add(*bytes);
  } else {
    before_mark_ += *bytes;
  }
  if (stage_ == Stage::logging_in && pass_mark(kLoggedInMark)) {
    enter(Stage::copying);
    send_in_bulk(parcel_->program);
    listener_.on_login();
  }
  if (stage_ == Stage::copying && pass_mark(kAgentMark)) {
    enter(Stage::preparing);
    send_in_bulk(parcel_->job);
  }
  while (stage_ != Stage::closed) {
    const auto frame = frames_.next();
    if (!frame) break;
    on_frame(*frame);
  }
  if (stage_ != Stage::closed && frames_.broken())
    give_up("a program that the login started writes to the connection");
}

void HostLink::resume() {
  if (std::exchange(paused_, false) && output_) output_->resume();
}

void HostLink::outrun_console() {
  outruns_console_ = true;
  resume();
}

bool HostLink::pass_mark(std::string_view mark) {
  const size_t at = before_mark_.find(mark);
  const size_t size = before_mark_.size();
  before_mark_.erase(
      0, at != std::string::npos ? at + mark.size() : size - std::min(size, kKeptLoginOutput));
  return at != std::string::npos;
}

// A failure needs no answer here, as the output ends too.
void HostLink::send_in_bulk(const std::string& part_of_parcel) {
  sender_.run(
      std::nullopt,
      [input = input_, bytes = std::shared_ptr<const std::string>(parcel_, &part_of_parcel)] {
        return os::write_all(input->get(), *bytes);
      },
      [](const auto&) {});
}

void HostLink::on_frame(const Frame& frame) {
  if (stage_ == Stage::running) return listener_.on_frame(frame);
  const auto facts = codec::unpack<HostFacts>(frame.payload);
  if (frame.kind == Frame::Kind::ready && facts) {
    enter(Stage::ready);
    sender_.cancel();
    return listener_.on_ready(*facts);
  }
  fail({cause_id::kHostNotReady,
        Severity::error,
        fmt::format("{} cannot enter the working folder {}: {}", host_.name, plan_.folder,
                    frame.payload),
        {},
        {"copy or mount the folder there at the same path, or start ddprun in one that all hosts "
         "have"},
        host_.name});
}

void HostLink::start(const Start& start) {
  enter(Stage::running);
  send({Frame::Kind::start, codec::pack(start)});
  // A host that was lost while it waited for the others has said so only once.
  output_ ? count_silence() : timer_.start(0s, [this] { give_up(""); });
}

void HostLink::send(const Frame& frame) {
  if (stage_ != Stage::running) return;
  const std::string bytes = frame.encode();
  std::ignore = ::write(input_->get(), bytes.data(), bytes.size());
}

// By counting, so that the time for which we were suspended is not held against the host.
void HostLink::count_silence() {
  const rdzv::Timeouts& timeouts = plan_.spec.rendezvous.timeouts;
  if (silent_for_ > timeouts.silence_limit)
    return give_up(fmt::format("no answer for {:g} s",
                               static_cast<double>(timeouts.silence_limit.count()) / 1000));
  if (!paused_) silent_for_ += timeouts.heartbeat;
  timer_.start(timeouts.heartbeat, [this] { count_silence(); });
}

void HostLink::give_up(const std::string& why) {
  if (errors_) errors_->drain();
  fail(failure_in(
      stage_, fmt::format("{}\n{}\n{}", before_mark_, errors_ ? errors_->tail().text : "", why)));
}

Finding HostLink::failure_in(Stage stage, const std::string& said) const {
  if (stage == Stage::logging_in) return login_failure(host_, said);
  if (stage == Stage::copying) return copy_failure(host_, said);
  if (stage == Stage::preparing) {
    return {cause_id::kHostNotReady,
            Severity::error,
            fmt::format("{} did not get as far as the working folder {}", host_.name, plan_.folder),
            quote_ssh(said),
            {"check that folder's file system on the host"},
            host_.name};
  }
  return {cause_id::kNodeLost,
          Severity::error,
          fmt::format("the ssh connection to {} was lost", host_.name),
          quote_ssh(said),
          {"check that host and the way to it; a job outlives your own connection if you start it "
           "on one of its hosts, in tmux or under nohup"},
          host_.name};
}

void HostLink::fail(const Finding& finding) {
  close();
  listener_.on_failure(finding);
}

void HostLink::close() {
  enter(Stage::closed);
  console_.out().forget(this);
  console_.err().forget(this);
  output_.reset();
  input_.reset();
  sender_.cancel();
  starter_.cancel();
}

}  // namespace ddprun::hosts
