// Finding many phrases at once in text that was wrapped, flattened or pasted through Markdown.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ddprun {

/// `Pattern::phrase` gives the syntax, and `Catalogue::load` checks it.
class PhraseSet {
 public:
  PhraseSet();
  void add(std::string_view source);

 private:
  friend class PhraseScanner;

  struct Phrase {
    std::string text;  // folded, with its `#` and `*`
    bool starts_line = false;
    bool ends_line = false;
    bool ends_word = false;
    uint16_t next_in_bucket = 0;  // an index plus one, as in `buckets_`
  };

  std::vector<Phrase> phrases_;
  std::vector<uint16_t> buckets_;  // by a hash of the first four characters; 0 is empty
};

struct PhraseHit {
  size_t phrase = 0;  // its index in the set
  size_t begin = 0;   // in `PhraseScanner::text()`
  size_t end = 0;
  std::array<int, 3> numbers{};  // the first three, with their signs
  size_t count = 0;              // of `numbers`
};

/// Takes time linear in the text. A phrase may start on one line and end on the next.
class PhraseScanner {
 public:
  explicit PhraseScanner(const PhraseSet& set) : set_(&set) {}

  /// The phrases that end in this line, in the order in which they start.
  const std::vector<PhraseHit>& scan(std::string_view line);

  /// The last line, after as much of the one before as a phrase could have started in.
  std::string_view text() const { return text_; }
  size_t line_start() const { return line_start_; }

 private:
  enum class Match { no, yes, needs_more };

  void append(std::string_view line);
  Match match(std::string_view phrase, size_t& at, PhraseHit& hit, size_t numbers) const;
  void try_phrases(uint16_t bucket, size_t start);

  const PhraseSet* set_;
  std::string text_;
  size_t line_start_ = 0;
  std::string folded_;
  std::vector<uint32_t> offsets_;  // in `text_`, of each folded character
  size_t folded_line_start_ = 0;
  size_t carry_from_ = 0;  // in `folded_`
  std::vector<PhraseHit> hits_;
};

}  // namespace ddprun
