// The front's connection to one host: the login, the copy of ddprun, and then frames both ways.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "launcher/hosts/frames.h"
#include "launcher/hosts/host_plan.h"
#include "supervisor/os/helper_process.h"
#include "supervisor/os/worker.h"
#include "supervisor/output/piped_stream.h"

namespace ddprun::hosts {

/// What every host is sent.
struct Parcel {
  std::string program;
  std::string job;  // frames
};

class HostLink {
 public:
  struct Listener {
    os::Callback on_login;
    std::function<void(const HostFacts&)> on_ready;
    std::function<void(const Frame&)> on_frame;
    /// The link is closed by then, and says no more.
    std::function<void(const Finding&)> on_failure;
  };
  enum class Stage { idle, logging_in, copying, preparing, ready, running, closed };

  /// `plan` and `console` must outlive it. Output is not read while the console is full.
  HostLink(os::EventLoop& loop, const HostPlan& plan, const Host& host, Console& console,
           Listener listener);
  ~HostLink();

  void open(std::shared_ptr<const Parcel> parcel);
  void start(const Start& start);
  /// For small frames, once it is ready.
  void send(const Frame& frame);
  /// From now on, output is read even while the console is full.
  void outrun_console();
  /// The agent then stops its ranks, if it has any.
  void close();

  Stage stage() const { return stage_; }
  /// Where `send` writes.
  int input() const { return input_->get(); }

 private:
  void on_opened(Result<os::HelperPipes> pipes);
  void enter(Stage stage);
  void on_readable();
  void resume();
  bool pass_mark(std::string_view mark);
  void send_in_bulk(const std::string& part_of_parcel);
  void on_frame(const Frame& frame);
  void count_silence();
  void give_up(const std::string& why);
  void fail(const Finding& finding);
  Finding failure_in(Stage stage, const std::string& said) const;

  os::EventLoop& loop_;
  const HostPlan& plan_;
  const Host& host_;
  Console& console_;
  Listener listener_;
  Stage stage_ = Stage::idle;
  std::shared_ptr<const Parcel> parcel_;

  os::Worker starter_;  // ssh lives as long as its thread
  os::Worker sender_;
  std::shared_ptr<os::Fd> input_;
  std::optional<os::ReadWatch> output_;
  std::optional<PipedStream> errors_;
  std::string before_mark_;
  FrameReader frames_;
  os::Timer timer_;
  rdzv::Duration silent_for_{};
  bool paused_ = false;
  bool outruns_console_ = false;
};

}  // namespace ddprun::hosts
