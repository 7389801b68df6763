#include "supervisor/base/secrets.h"

#include <gtest/gtest.h>

#include <vector>

namespace ddprun {
namespace {

TEST(Secrets, AreMasked) {
  const std::string random(34, 'Q');
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"postgres://ml:p@ss@db:5432/runs", "postgres://ml:***@db:5432/runs"},
      {"https://" + random + "@example.org/a.git", "https://***@example.org/a.git"},
      {"https://s3/a?X-Amz-Signature=0a1b2c&x=1&sig=abc",
       "https://s3/a?X-Amz-Signature=***&x=1&sig=***"},
      {"t.py --hf-token abc --api_key=def --lr 1", "t.py --hf-token *** --api_key=*** --lr 1"},
      {"['t.py', '--password', 'abc', '-v']", "['t.py', '--password', '***', '-v']"},
      {"AWS_SECRET_ACCESS_KEY=a/b+c python", "AWS_SECRET_ACCESS_KEY=*** python"},
      {R"({"token": "two words", "n": 1})", R"({"token": "***", "n": 1})"},
      {R"("{\"password\": \"abc\"}")", R"("{\"password\": \"***\"}")"},
      {"Authorization: Bearer abc.def.123456", "Authorization: Bearer ***"},
      {"bad key hf_" + random + ".", "bad key ***."},
      {"eyJ" + random + ".eyJ1.c2ln expired", "*** expired"}};
  for (const auto& [text, masked] : cases) {
    EXPECT_EQ(mask_secrets(text), masked);
    EXPECT_EQ(mask_secrets(masked), masked);
  }
}

TEST(Secrets, LookAlikesAreLeftAlone) {
  for (const char* text : {"tcp://node1:29500", "ssh://git@example.org/a",
                           "--max-tokens 512 --tokenizer gpt2 --eos_token=END", "KeyError: 'token'",
                           "Unexpected token: identifier", "hf_hub_download_with_many_retries",
                           "token=None, pad_token_id=0", "--use-auth-token --lr 1",
                           "if token == expected:", "set DDPRUN_TOKEN on every node",
                           "Basic authentication failed", "bad signature: forward(x)", ""}) {
    EXPECT_EQ(mask_secrets(text), text);
  }
}

}  // namespace
}  // namespace ddprun
