#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "rendezvous/net/dialer.h"

namespace boost::asio::ssl {
class context;
}

namespace ddprun::rdzv {

/// Posts JSON, one request at a time and each on a connection of its own. A new request cancels
/// the last, as does destruction.
class HttpClient {
 public:
  struct Response {
    std::optional<Note> failure;  // if there was no response
    unsigned status = 0;
    std::string body;
    std::string own_address;  // our end of the connection
  };

  explicit HttpClient(Loop& loop) : loop_(loop), dialer_(loop) {}
  ~HttpClient() { cancel(); }

  /// Reads the certificates, off the loop. Once `done` has had no problem, requests use TLS.
  void load_tls(const EtcdOptions& options,
                const std::function<void(std::optional<Problem>)>& done);

  void post(const Endpoint& server, const std::string& path, const std::string& body,
            std::function<void(Response)> on_response);
  void cancel();

 private:
  void complete(Response response);

  Loop& loop_;
  std::optional<BlockingCall> loading_;
  std::shared_ptr<asio::ssl::context> tls_;
  Dialer dialer_;
  Timer deadline_;
  ConnectionPtr connection_;
  std::function<void(Response)> on_response_;
};

}  // namespace ddprun::rdzv
