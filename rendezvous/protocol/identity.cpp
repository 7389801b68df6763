#include "rendezvous/protocol/identity.h"

#include <map>

namespace ddprun::rdzv {

std::vector<size_t> JobCommands::set_first_round(const std::vector<const Command*>& commands,
                                                 bool own_id) {
  *this = {};
  std::vector<size_t> different;
  std::map<uint64_t, const Command*> first_of_program;
  for (size_t i = 0; i < commands.size(); ++i) {
    const Command* command = commands[i];
    marks.insert({command->mark.exact, command->mark.on_any_host});
    if (commands_differ(*command, *commands.front())) different.push_back(i);
    // Where each node has arguments of its own, so will a latecomer.
    const Command* peer = first_of_program.try_emplace(command->program, command).first->second;
    if (own_id && commands_differ(*command, *peer)) marks.insert(command->program);
  }
  // One node cannot show whether the job's nodes share their arguments, so the id decides.
  if (own_id && commands.size() == 1) marks.insert(commands.front()->program);
  return different;
}

bool JobCommands::recognises(const Command& command) const {
  return marks.contains(command.mark.exact) || marks.contains(command.mark.on_any_host) ||
         marks.contains(command.program);
}

void JobCommands::add_run(const Command& command) {
  ran.insert({command.line.exact, command.line.on_any_host});
}

bool JobCommands::has_run(const Command& command) const {
  return ran.contains(command.line.exact) || ran.contains(command.line.on_any_host);
}

}  // namespace ddprun::rdzv
