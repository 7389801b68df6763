#include "supervisor/diagnosis/catalogue/rules.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include "supervisor/base/strings.h"

namespace ddprun {
namespace {

using Texts = std::vector<std::string_view>;

constexpr std::string_view kSiteGroup = "This site's rules";

[[noreturn]] void refuse(const toml::node& node, const std::string& why) {
  throw toml::parse_error(why.c_str(), node.source());
}

/// One `[[cause]]` or `[[advice]]`. What it gives points into the parsed file.
class Rule {
 public:
  Rule(const toml::node& node, const Texts& keys) : table_(node.as_table()) {
    if (!table_) refuse(node, "write each rule as [[cause]] or [[advice]]");
    for (const auto& [key, value] : *table_) {
      if (std::ranges::count(keys, key.str()) == 0)
        refuse(value,
               fmt::format("unknown key {}; the keys are {}", key.str(), fmt::join(keys, ", ")));
    }
  }

  std::string_view text(std::string_view key) const {
    const toml::node* node = table_->get(key);
    if (node && !node->is_string()) refuse(*node, fmt::format("{} must be a string", key));
    return node ? std::string_view(node->as_string()->get()) : "";
  }

  Texts texts(std::string_view key) const {
    const toml::node* node = table_->get(key);
    if (!node) return {};
    if (!node->is_array()) refuse(*node, fmt::format("{} must be a list of strings", key));
    Texts all;
    for (const toml::node& item : *node->as_array()) {
      if (!item.is_string() || item.as_string()->get().empty())
        refuse(item, fmt::format("{} must be a list of strings that are not empty", key));
      all.emplace_back(item.as_string()->get());
    }
    return all;
  }

  /// The first choice if the key is missing.
  template <typename T>
  T choice(std::string_view key,
           std::initializer_list<std::pair<std::string_view, T>> choices) const {
    Texts names;
    for (const auto& [name, value] : choices) {
      if (!table_->contains(key) || text(key) == name) return value;
      names.push_back(name);
    }
    refuse(*table_->get(key), fmt::format("{} must be one of {}", key, fmt::join(names, ", ")));
  }

  void require(const Texts& keys) const {
    for (const std::string_view key : keys) {
      if (!table_->contains(key)) refuse(*table_, fmt::format("this rule has no {}", key));
    }
  }

  std::vector<Fix> fixes() const {
    std::vector<Fix> all;
    for (const std::string_view fix : texts("fixes")) all.push_back({fix});
    return all;
  }

 private:
  const toml::table* table_;
};

Cause cause_in(const Rule& rule) {
  using enum ClueKind;
  rule.require({"id", "headline", "phrases"});
  Cause cause{.id = rule.text("id"),
              .headline = rule.text("headline"),
              .explanation = rule.text("explanation"),
              .alternative = rule.text("alternative"),
              .raised_as = rule.texts("raised_as"),
              .printed_by = rule.texts("printed_by"),
              .fixes = rule.fixes(),
              .leads_to = rule.texts("replaces"),
              .fault = rule.choice<Fault>("fault", {{"unknown", Fault::unknown},
                                                    {"program", Fault::program},
                                                    {"hardware", Fault::hardware}})};
  const auto kind = rule.choice<ClueKind>("kind", {{"direct", direct},
                                                   {"fatal", fatal},
                                                   {"suggestive", suggestive},
                                                   {"background", background}});
  for (const std::string_view phrase : rule.texts("phrases"))
    cause.patterns.push_back({phrase, kind, rule.texts("unless")});
  return cause;
}

/// The site's fixes come first, since they know the site.
void add_advice(std::vector<CauseGroup>& groups, const Rule& rule, const toml::node& node) {
  rule.require({"id", "fixes"});
  const std::vector<Fix> fixes = rule.fixes();
  for (CauseGroup& group : groups) {
    const auto cause = std::ranges::find(group.causes, rule.text("id"), &Cause::id);
    if (cause == group.causes.end()) continue;
    cause->fixes.insert(cause->fixes.begin(), fixes.begin(), fixes.end());
    for (Detail& detail : cause->details)
      detail.fixes.insert(detail.fixes.begin(), fixes.begin(), fixes.end());
    return;
  }
  refuse(node, fmt::format("there is no cause {}", rule.text("id")));
}

/// toml++ recurses once for each part of a dotted key, without a limit.
void refuse_deep_keys(std::string_view toml) {
  constexpr int kMostDots = 500;
  toml::source_position at{0, 1};
  for (const std::string_view line : split(toml, '\n')) {
    ++at.line;
    if (std::ranges::count(line, '.') > kMostDots)
      throw toml::parse_error("this line has over 500 dots", at);
  }
}

}  // namespace

void Rules::add(const std::string& name, std::string_view toml) {
  constexpr size_t kMostRules = 256;
  try {
    refuse_deep_keys(toml);
    const auto file = std::make_shared<const toml::table>(toml::parse(toml));
    const Rule top(*file, {"cause", "advice"});
    Catalogue extended = catalogue;
    std::vector<RuleSample> new_samples;
    for (const std::string_view key : {"cause", "advice"}) {
      if (!file->contains(key)) continue;
      const toml::array* nodes = file->get(key)->as_array();
      if (!nodes) refuse(*file->get(key), fmt::format("write each rule as [[{}]]", key));
      if (nodes->size() > kMostRules)
        refuse(*nodes, fmt::format("a file may have {} of each kind of rule", kMostRules));
      for (const toml::node& node : *nodes) {
        const Rule rule(node, key == "advice"
                                  ? Texts{"id", "fixes", "sample", "near_miss"}
                                  : Texts{"id", "headline", "explanation", "alternative", "phrases",
                                          "kind", "unless", "raised_as", "printed_by", "replaces",
                                          "fault", "fixes", "sample", "near_miss"});
        std::vector<CauseGroup> groups = extended.groups();
        if (groups.back().title != kSiteGroup) groups.push_back({kSiteGroup});
        key == "advice" ? add_advice(groups, rule, node)
                        : groups.back().causes.push_back(cause_in(rule));
        groups.back().owners.insert(file);
        Result<Catalogue> loaded = Catalogue::load(std::move(groups));
        if (!loaded) refuse(node, loaded.error().message);
        extended = std::move(*loaded);
        for (const std::string_view sample : {"sample", "near_miss"}) {
          if (rule.text(sample).empty()) continue;
          new_samples.push_back({fmt::format("{}:{}", name, node.source().begin.line),
                                 std::string(rule.text("id")), std::string(rule.text(sample)),
                                 sample == "near_miss"});
        }
      }
    }
    catalogue = std::move(extended);
    samples.insert(samples.end(), new_samples.begin(), new_samples.end());
  } catch (const toml::parse_error& error) {
    problems.push_back(
        fmt::format("{}:{}: {}", name, error.source().begin.line, error.description()));
  }
}

}  // namespace ddprun
