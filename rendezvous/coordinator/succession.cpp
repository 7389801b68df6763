#include "rendezvous/coordinator/succession.h"

#include <algorithm>

namespace ddprun::rdzv {
namespace {

bool is_on_roster(const JobRecord& record, NodeId id) {
  return std::ranges::count(record.roster, id, &JobRecord::Entry::id) > 0;
}

}  // namespace

bool may_take_over(const Vacancy& vacancy, const msg::Hello& self) {
  const JobRecord& record = vacancy.record;
  // The last coordinator cannot start another round, since etcd would refuse to record it.
  if (record.round_over || vacancy.last_coordinator == self.id) return true;
  if (vacancy.dead != 0 && vacancy.dead == vacancy.last_coordinator) return true;
  if (is_on_roster(record, vacancy.dead) || is_on_roster(record, vacancy.departed)) return true;
  // By now the coordinator has missed this node too, and has stopped the round.
  return is_on_roster(record, self.id) && vacancy.long_silence;
}

bool is_another_jobs(const JobRecord& record, const msg::Hello& self) {
  return !record.ended() && record.job != self.job && !is_on_roster(record, self.id) &&
         !record.commands.recognises(self.command);
}

Coordinator::Takeover takeover_of(const Vacancy& vacancy, const msg::Hello& self) {
  if (!is_another_jobs(vacancy.record, self)) return {vacancy.record, vacancy.dead};
  // As if that job had ended. Only the rounds' numbers go on.
  return {{.round = vacancy.record.round, .round_over = true}};
}

Message ending_for(const JobRecord& record, const msg::Hello& self) {
  if (self.round > 0 || record.commands.has_run(self.command)) {
    return msg::RoundOver{0, record.decided};
  }
  return msg::Abort{{{Topic::command_never_ran}}};
}

}  // namespace ddprun::rdzv
