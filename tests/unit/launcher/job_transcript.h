// What the tests of JobPolicy share: evidence to feed it, and a word for each effect.
#pragma once

#include <fmt/format.h>

#include <csignal>
#include <string>

#include "launcher/job/job_policy.h"
#include "supervisor/diagnosis/catalogue/catalogue.h"

namespace ddprun::transcript {

using P = JobPolicy;

inline JobSpec spec_for(int nodes) {
  JobSpec spec;
  spec.rendezvous.host_name = "here";
  spec.rendezvous.min_nodes = spec.rendezvous.max_nodes = nodes;
  spec.rendezvous.max_restarts = 2;
  return spec;
}

inline P::RanksEnded ranks_ended(int exit_code, const std::string& said = "", int rank = 0) {
  const RankOutcome outcome{
      .rank = rank, .local_rank = 0, .host = "here", .exit_code = exit_code, .stderr_tail = said};
  return {{.ranks = {outcome}, .nodes = {{}}}, exit_code == 0};
}

inline P::RanksEnded ranks_stopped(int signal) {
  const RankOutcome outcome{
      .rank = 0, .local_rank = 0, .host = "here", .signal = signal, .stopped_by_launcher = true};
  return {{.ranks = {outcome}, .nodes = {{}}}, false};
}

inline P::Checked checks_found(const std::string& id, Severity severity) {
  return {PreflightResult{.findings = {{id, severity, "as the test has it"}}}};
}

struct Words {
  using S = std::string;
  S operator()(const JobEvent& event) const { return std::visit(*this, event); }
  S operator()(const StateChanged&) const { return ""; }
  S operator()(const FindingMade& event) const { return "show:" + event.finding.id; }
  S operator()(const StallEnded&) const { return ""; }
  S operator()(const AttemptStarted&) const { return ""; }
  S operator()(const AttemptFailed& event) const {
    return fmt::format("attempt-{}-failed:{}", event.attempt.attempt, event.attempt.id);
  }
  S operator()(const SignalReceived&) const { return ""; }
  S operator()(const OutputLost&) const { return ""; }
  S operator()(const Remark&) const { return "remark"; }
  S operator()(const JobEnded& event) const {
    return "verdict:" + (event.report.root_cause ? event.report.root_cause->id : "none");
  }
  S operator()(const P::RunChecks& effect) const {
    return fmt::format("check:{}", effect.restart_count);
  }
  S operator()(const P::Preload&) const { return "preload"; }
  S operator()(const P::DescribeStall&) const { return "describe-stall"; }
  S operator()(const P::CancelWork&) const { return ""; }
  S operator()(const P::AskScheduler&) const { return "ask-scheduler"; }
  S operator()(const P::Join&) const { return "join"; }
  S operator()(const P::Refuse&) const { return "refuse"; }
  S operator()(const P::FailRound&) const { return "fail-round"; }
  S operator()(const P::SetSilent&) const { return "set-silent"; }
  S operator()(const P::TellAllNodes&) const { return "tell-all"; }
  S operator()(const P::FinishRound& effect) const {
    return S(effect.succeeded ? "finish:ok" : "finish:failed") +
           (effect.leaving ? ",leaving" : "") + (effect.gives_way ? ",giving-way" : "");
  }
  S operator()(const P::Decide& effect) const {
    return effect.may_restart ? "decide" : "decide:final";
  }
  S operator()(const P::StartRanks&) const { return "start"; }
  S operator()(const P::TestNetwork&) const { return ""; }
  S operator()(const P::StopRanks&) const { return "stop"; }
  S operator()(const P::InterruptRanks& effect) const {
    return fmt::format("signal:{}", effect.signal);
  }
  S operator()(const P::WarnRanks&) const { return "warn"; }
  S operator()(const P::LimitGrace& effect) const {
    return effect.use_all ? "extend-grace" : "limit-grace";
  }
  S operator()(const P::Requeue&) const { return "requeue"; }
  S operator()(const P::EndLeftovers&) const { return "end-leftovers"; }
  S operator()(const P::Exit& effect) const { return fmt::format("exit:{}", effect.status); }
  S operator()(const P::HurryExit& effect) const { return effect.at_once ? "hurry:now" : "hurry"; }
};

inline std::string words_for(const std::vector<P::Effect>& effects) {
  std::string line;
  for (const P::Effect& effect : effects) {
    const std::string word = std::visit(Words{}, effect);
    if (!word.empty()) line += (line.empty() ? "" : " ") + word;
  }
  return line;
}

}  // namespace ddprun::transcript
