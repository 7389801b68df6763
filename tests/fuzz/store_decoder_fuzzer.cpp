// What a stranger can send to a launcher's port: store requests from several clients, and frames.
#include <cstdlib>
#include <string_view>

#include "rendezvous/protocol/wire.h"
#include "rendezvous/store/store.h"

namespace {

using namespace ddprun::rdzv;

void require(bool promise) {
  if (!promise) std::abort();
}

std::vector<StoreRequest> decode_in_pieces(std::string_view bytes, size_t piece, bool torch_1) {
  StoreDecoder decoder(torch_1);
  std::vector<StoreRequest> requests;
  for (size_t start = 0; start < bytes.size(); start += piece) {
    std::string_view input = bytes.substr(start, piece);
    StoreDecoder::Status status;
    while ((status = decoder.feed(input)) == StoreDecoder::Status::ready)
      requests.push_back(decoder.take());
    if (status != StoreDecoder::Status::incomplete) break;
    require(input.empty());
  }
  return requests;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  const uint8_t choices = data[0];
  const std::string_view rest(reinterpret_cast<const char*>(data) + 1, size - 1);
  const bool torch_1 = (choices & 1) != 0;
  const std::string bytes =
      std::string((choices & 2) != 0 ? kStoreGreeting : "") + std::string(rest);

  const auto requests = decode_in_pieces(bytes, bytes.size(), torch_1);
  const auto again = decode_in_pieces(bytes, 1 + choices / 4, torch_1);
  require(requests.size() == again.size());
  constexpr Store::ClientId kClients = 3;
  Store store(1 << 16);
  std::vector<Store::Reply> replies;
  for (size_t i = 0; i < requests.size(); ++i) {
    require(requests[i].op == again[i].op && requests[i].strings == again[i].strings &&
            requests[i].number == again[i].number);
    store.apply(i % kClients, requests[i], {}, replies);
    replies.clear();
  }
  for (Store::ClientId client = 0; client < kClients; ++client) store.forget(client);
  require(!store.has_waiters());

  if (const auto message = decode_frame_body(rest)) {
    require(encode_frame(*message).size() == kFrameHeaderBytes + rest.size());
  }
  if (const auto record = decode_record(rest))
    require(encode_record(*record).size() == rest.size());
  return 0;
}
