#include "supervisor/diagnosis/scan/phrases.h"

#include <algorithm>

#include "supervisor/diagnosis/scan/scan.h"

namespace ddprun {
namespace {

constexpr size_t kAnchorLength = 4;
constexpr size_t kMaxGap = 160;
constexpr int kBucketBits = 14;
constexpr size_t kMaxHitsPerLine = 256;

/// Lower case for a letter or digit, 0 for anything else.
constexpr std::array<char, 256> kFolded = [] {
  std::array<char, 256> table{};
  for (char c = '0'; c <= '9'; ++c) table[c] = c;
  for (char c = 'a'; c <= 'z'; ++c) table[c] = table[c - 'a' + 'A'] = c;
  return table;
}();

uint32_t bucket_of(uint32_t anchor) { return anchor * 2654435761u >> (32 - kBucketBits); }

}  // namespace

PhraseSet::PhraseSet() : buckets_(1 << kBucketBits) {}

void PhraseSet::add(std::string_view source) {
  Phrase phrase{.starts_line = source.starts_with('^'),
                .ends_line = source.ends_with('$'),
                .ends_word = contains("'[]", source.substr(source.size() - 1))};
  for (const char c : source) {
    const char folded = c == '#' || c == '*' ? c : kFolded[static_cast<unsigned char>(c)];
    if (folded != 0) phrase.text += folded;
  }
  uint32_t anchor = 0;
  for (const char c : phrase.text.substr(0, kAnchorLength)) anchor = anchor << 8 | c;
  uint16_t& bucket = buckets_[bucket_of(anchor)];
  phrase.next_in_bucket = bucket;
  phrases_.push_back(std::move(phrase));
  bucket = static_cast<uint16_t>(phrases_.size());
}

void PhraseScanner::append(std::string_view line) {
  const size_t dropped = carry_from_ < folded_.size() ? offsets_[carry_from_] : text_.size();
  text_.erase(0, dropped);
  folded_.erase(0, carry_from_);
  for (size_t i = 0; i < folded_.size(); ++i) offsets_[i] = offsets_[i + carry_from_] - dropped;
  if (!text_.empty()) text_ += ' ';
  line_start_ = text_.size();
  folded_line_start_ = folded_.size();
  text_ += line;

  // Every byte of a log passes through this loop, hence the pointers and the lack of a branch.
  folded_.resize(folded_line_start_ + line.size());
  if (offsets_.size() < folded_.size()) offsets_.resize(folded_.size());
  const char* table = kFolded.data();
  const char* text = text_.data();
  char* folded = folded_.data();
  uint32_t* offsets = offsets_.data();
  size_t count = folded_line_start_;
  for (size_t i = line_start_, end = text_.size(); i < end; ++i) {
    const char c = table[static_cast<unsigned char>(text[i])];
    folded[count] = c;
    offsets[count] = static_cast<uint32_t>(i);
    count += c != 0;
  }
  folded_.resize(count);
}

PhraseScanner::Match PhraseScanner::match(std::string_view phrase, size_t& at, PhraseHit& hit,
                                          size_t numbers) const {
  for (size_t i = 0; i < phrase.size(); ++i) {
    if (at == folded_.size()) return Match::needs_more;
    if (phrase[i] == '*') {
      const size_t limit = at + kMaxGap;
      for (size_t start = at; start < std::min(limit, folded_.size()); ++start) {
        if (folded_[start] != phrase[i + 1]) continue;
        at = start;
        if (match(phrase.substr(i + 1), at, hit, numbers) == Match::yes) return Match::yes;
      }
      return limit >= folded_.size() ? Match::needs_more : Match::no;
    }
    if (phrase[i] == '#') {
      // Read from the text itself, where neighbouring numbers are still apart.
      const size_t offset = offsets_[at];
      const std::string_view digits =
          scan::leading_digits(std::string_view(text_).substr(offset, 20));
      if (digits.empty()) return Match::no;
      const int value = scan::to_number(digits);
      const bool negative = offset > 0 && text_[offset - 1] == '-';
      if (numbers < hit.numbers.size()) hit.numbers[numbers++] = negative ? -value : value;
      hit.count = numbers;
      at += digits.size();
    } else if (folded_[at++] != phrase[i]) {
      return Match::no;
    }
  }
  return Match::yes;
}

void PhraseScanner::try_phrases(uint16_t bucket, size_t start) {
  for (; bucket != 0; bucket = set_->phrases_[bucket - 1].next_in_bucket) {
    const PhraseSet::Phrase& phrase = set_->phrases_[bucket - 1];
    if (phrase.starts_line && start != folded_line_start_) continue;
    PhraseHit hit{.phrase = bucket - 1u, .begin = offsets_[start]};
    size_t end = start;
    const Match result = match(phrase.text, end, hit, 0);
    if (result == Match::needs_more && start >= folded_line_start_) {
      carry_from_ = std::min(carry_from_, start);
    }
    if (result != Match::yes || end <= folded_line_start_) continue;
    if (phrase.ends_line && end != folded_.size()) continue;
    hit.end = offsets_[end - 1] + 1;
    if (phrase.ends_word && scan::is_word(text_[hit.end])) continue;
    if (hits_.size() < kMaxHitsPerLine) hits_.push_back(hit);
  }
}

const std::vector<PhraseHit>& PhraseScanner::scan(std::string_view line) {
  append(line);
  hits_.clear();
  const size_t size = folded_.size();
  carry_from_ = std::max(folded_line_start_, size - std::min(size, kAnchorLength - 1));
  const char* folded = folded_.data();
  const uint16_t* buckets = set_->buckets_.data();
  uint32_t anchor = 0;
  for (size_t i = 0; i < size; ++i) {
    anchor = anchor << 8 | folded[i];
    const uint16_t bucket = buckets[bucket_of(anchor)];
    if (bucket != 0 && i + 1 >= kAnchorLength) try_phrases(bucket, i + 1 - kAnchorLength);
  }
  return hits_;
}

}  // namespace ddprun
