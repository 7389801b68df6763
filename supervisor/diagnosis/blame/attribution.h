// Whose failure a message in a saved log is, when it has no prefix to say so.
#pragma once

#include "supervisor/diagnosis/blame/inquiry.h"

namespace ddprun {

bool is_anonymous(const Witness& witness);

/// Which of the ranks that a launcher lists as failed printed the message.
Witnesses possible_speakers(const Inquiry& inquiry, const Witness& anonymous);

/// The ranks that its messages about this failure name in their own text, in order.
std::vector<int> ranks_in_messages(const Inquiry& inquiry, const Witness& anonymous);

/// A rank that ended in a way of its own without a word, while `victim` only lost a peer; or null.
const Witness* silent_culprit(const Inquiry& inquiry, const Witness& victim);

/// The ranks that a monitored barrier says it waited for in vain.
std::vector<int> ranks_missing_at_barrier(std::string_view message);

}  // namespace ddprun
