#include "supervisor/base/secrets.h"

#include <algorithm>
#include <cctype>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

/// A part of the text that follows a word. Empty if there is nothing to mask.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

bool is_name_character(unsigned char c) { return std::isalnum(c) || c == '_' || c == '-'; }

size_t end_at(std::string_view text, std::string_view stops, size_t from) {
  return std::min(text.find_first_of(stops, from), text.size());
}

/// Hugging Face, GitHub, GitLab, OpenAI, Slack, AWS, Google, Weights & Biases, and JWTs.
bool is_token(std::string_view word) {
  constexpr size_t kShortest = 20;
  const auto starts = [&](std::string_view prefix) { return word.starts_with(prefix); };
  const auto is_capital = [](unsigned char c) { return std::isupper(c) != 0; };
  if (word.size() < kShortest) return false;
  if (starts("hf_")) return !contains(word.substr(3), "_");  // unlike hf_hub_download
  return std::ranges::any_of(
             std::initializer_list<std::string_view>{"ghp_", "gho_", "ghs_", "ghu_", "github_pat_",
                                                     "glpat-", "xoxb-", "xoxp-", "wandb_v1_",
                                                     "eyJ"},
             starts) ||
         ((starts("sk-") || starts("AKIA") || starts("ASIA") || starts("AIza")) &&
          (std::ranges::any_of(word, is_capital) ||
           word.find_first_of("0123456789") != std::string_view::npos));
}

bool is_secret_name(std::string_view word) {
  std::string name;
  for (const unsigned char c : word) name += c == '-' ? '_' : static_cast<char>(std::tolower(c));
  const auto ends_with_any = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
  };
  // In this field, a token is usually a piece of text.
  if (name.ends_with("token")) {
    return !ends_with_any({"os_token", "pad_token", "unk_token", "sep_token", "cls_token",
                           "mask_token", "per_token", "next_token", "stop_token", "start_token",
                           "end_token", "image_token"});
  }
  return name == "sig" ||
         ends_with_any({"password", "passwd", "passphrase", "secret", "api_key", "apikey",
                        "access_key", "secret_key", "private_key", "account_key", "accountkey",
                        "wandb_key", "signature", "credential", "credentials"});
}

/// In "://user:password@host", or "://token@host".
Span password_in_url(std::string_view rest) {
  constexpr size_t kLongestAuthority = 1024, kLongestUser = 20;
  const std::string_view start = rest.substr(0, kLongestAuthority);
  const size_t at = start.substr(0, end_at(start, "/ \t\r\n\"'\\", 3)).rfind('@');
  if (at == std::string_view::npos) return {};
  const size_t colon = start.find(':', 3);
  return colon < at ? Span{colon + 1, at} : at > 3 + kLongestUser ? Span{3, at} : Span{};
}

/// In `name=value`, `"name": "value"`, `--name value` and `'--name', 'value'`.
Span value_after(std::string_view name, std::string_view rest) {
  const size_t begin = std::min(rest.find_first_not_of(" \"'\\=:,"), rest.size());
  const std::string_view separator = rest.substr(0, begin);
  const bool is_quoted = separator.ends_with('"') || separator.ends_with('\'');
  const bool is_assigned = (contains(separator, "=") && !contains_any(separator, {"==", ","})) ||
                           (contains(separator, ":") && (is_quoted || !name.ends_with("oken")) &&
                            !name.ends_with("ignature"));
  const bool is_flags =
      name.starts_with("--") && !rest.substr(begin).starts_with('-') &&
      (separator == " " || separator == " '" || separator == "', '" || separator == "\", \"");
  if (!is_assigned && !is_flags) return {};
  const size_t end = end_at(
      rest, is_quoted && !contains(separator, ",") ? "\r\n\"'\\" : " \t\r\n\"'\\&;,)]}`", begin);
  const std::string_view value = rest.substr(begin, end - begin);
  const bool is_no_secret = value == "None" || value == "True" || value == "False" ||
                            value == "null" || value.starts_with('<') || value.starts_with('$') ||
                            (value.size() < 6 && to_integer(value));
  return is_no_secret ? Span{} : Span{begin, end};
}

Span secret_after(std::string_view word, std::string_view rest) {
  constexpr size_t kShortestCredential = 12;
  if (rest.starts_with("://")) return password_in_url(rest);
  if (word == "Bearer" || word == "Basic") {
    const size_t end = end_at(rest, " \t\r\n\"'\\,", 1);
    const bool is_encoded =
        rest.substr(0, end).find_first_of("0123456789=._") != std::string_view::npos;
    return rest.starts_with(' ') && end > kShortestCredential && is_encoded ? Span{1, end} : Span{};
  }
  return is_secret_name(word) ? value_after(word, rest) : Span{};
}

}  // namespace

std::string mask_secrets(std::string_view text) {
  constexpr size_t kLongestSecret = 8192;
  std::string masked;
  while (!text.empty()) {
    const size_t length = std::ranges::find_if_not(text, is_name_character) - text.begin();
    const std::string_view word = text.substr(0, std::max<size_t>(length, 1));
    text.remove_prefix(word.size());
    if (is_token(word)) {
      // The three parts of a JWT are joined by dots.
      while (word.starts_with("eyJ") && !text.empty() &&
             (text[0] == '.' || is_name_character(text[0])))
        text.remove_prefix(1);
      masked += "***";
      continue;
    }
    masked += word;
    const Span secret = length > 0 ? secret_after(word, text.substr(0, kLongestSecret)) : Span{};
    if (secret.begin == secret.end) continue;
    masked.append(text.substr(0, secret.begin)).append("***");
    text.remove_prefix(secret.end);
  }
  return masked;
}

}  // namespace ddprun
