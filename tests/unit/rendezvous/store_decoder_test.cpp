#include "rendezvous/store/store_decoder.h"

#include <gmock/gmock.h>

#include "tests/unit/rendezvous/store_requests.h"

namespace ddprun::rdzv::requests {
namespace {

using Status = StoreDecoder::Status;
using testing::ElementsAre;

struct Decoded {
  std::vector<StoreRequest> requests;
  Status last = Status::incomplete;
};

Decoded decode_in_pieces(const std::string& bytes, size_t piece, bool torch_1 = false) {
  StoreDecoder decoder(torch_1);
  Decoded decoded;
  for (size_t start = 0; start < bytes.size(); start += piece) {
    std::string_view input = std::string_view(bytes).substr(start, piece);
    while ((decoded.last = decoder.feed(input)) == Status::ready)
      decoded.requests.push_back(decoder.take());
  }
  return decoded;
}

TEST(StoreDecoder, ReadsTheSameHoweverTheBytesAreCut) {
  const std::string bytes = greeting() + op(StoreOp::ping) + "\x01\x02\x03\x04" +
                            op(StoreOp::multi_set) + u64(2) + text("a") + text("") + text("b") +
                            text("2") + op(StoreOp::wait) + u64(0) + op(StoreOp::add) + text("n") +
                            u64(-7) + op(StoreOp::count_keys);
  for (size_t piece = 1; piece <= bytes.size(); ++piece) {
    const auto [requests, last] = decode_in_pieces(bytes, piece);
    ASSERT_EQ(requests.size(), 5U) << piece;
    EXPECT_EQ(requests[0].number, 0x04030201);
    EXPECT_THAT(requests[1].strings, ElementsAre("a", "", "b", "2"));
    EXPECT_EQ(requests[2].op, StoreOp::wait);
    EXPECT_EQ(requests[3].number, -7);
    EXPECT_EQ(requests[4].op, StoreOp::count_keys);
  }
}

TEST(StoreDecoder, AnOldClientsSetMayBeginLikeAGreeting) {
  const std::string key(0xF7CE, 'k');
  const auto decoded = decode_in_pieces('\0' + text(key) + text("v"), 1);
  ASSERT_EQ(decoded.requests.size(), 1U);
  EXPECT_EQ(decoded.requests[0].op, StoreOp::set);
  EXPECT_THAT(decoded.requests[0].strings, ElementsAre(key, "v"));
}

TEST(StoreDecoder, OpsSevenAndEightDependOnTheOldClientsRelease) {
  const std::string seven = '\x07' + text("k");
  const std::string eight = '\x08' + text("k") + text("v");
  EXPECT_EQ(decode_in_pieces(seven, 64).requests.at(0).op, StoreOp::delete_key);
  EXPECT_EQ(decode_in_pieces(eight, 64).requests.at(0).op, StoreOp::append);
  EXPECT_EQ(decode_in_pieces(seven, 64, true).last, Status::unknown_op);
  EXPECT_EQ(decode_in_pieces(eight, 64, true).requests.at(0).op, StoreOp::delete_key);
  EXPECT_EQ(decode_in_pieces(greeting() + seven, 64, true).requests.at(0).op, StoreOp::count_keys);
}

TEST(StoreDecoder, AnUnknownOpIsFinal) {
  const auto decoded = decode_in_pieces(greeting() + '\x13' + op(StoreOp::count_keys), 1);
  EXPECT_EQ(decoded.last, Status::unknown_op);
  EXPECT_TRUE(decoded.requests.empty());
}

TEST(StoreDecoder, RefusesALengthAboveItsLimitBeforeTheBytesCome) {
  const auto status = [](const std::string& bytes) {
    return decode_in_pieces(greeting() + bytes, 64).last;
  };
  const std::string set = op(StoreOp::set) + text("k");
  EXPECT_EQ(status(op(StoreOp::get) + u64(kMaxStoreKeyBytes)), Status::incomplete);
  EXPECT_EQ(status(op(StoreOp::get) + u64(kMaxStoreKeyBytes + 1)), Status::over_limit);
  EXPECT_EQ(status(set + u64(kMaxStoreRequestBytes - 1)), Status::incomplete);
  EXPECT_EQ(status(set + u64(kMaxStoreRequestBytes)), Status::over_limit);
  EXPECT_EQ(status(set + u64(UINT64_MAX)), Status::over_limit);
  EXPECT_EQ(status(op(StoreOp::wait) + u64(kMaxStoreRequestKeys)), Status::incomplete);
  EXPECT_EQ(status(op(StoreOp::wait) + u64(kMaxStoreRequestKeys + 1)), Status::over_limit);
}

}  // namespace
}  // namespace ddprun::rdzv::requests
