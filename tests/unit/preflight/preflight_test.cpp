#include "launcher/preflight/preflight.h"

#include <gtest/gtest.h>

namespace ddprun {
namespace {

TEST(Encoding, AResultSurvivesAndACutOneIsRefused) {
  const PreflightResult result{
      {{"a", Severity::error, "\xff\n", {"", "e"}, {"f"}, "h"}, {}}, 0, "torch 2"};
  const std::string encoded = encode_preflight(result);
  const auto decoded = decode_preflight(encoded);
  ASSERT_TRUE(decoded);
  EXPECT_EQ(decoded->findings, result.findings);
  EXPECT_EQ(decoded->visible_gpus, 0);
  EXPECT_EQ(decoded->traits, "torch 2");
  for (size_t size = 0; size < encoded.size(); ++size)
    EXPECT_FALSE(decode_preflight(encoded.substr(0, size)));
}

}  // namespace
}  // namespace ddprun
