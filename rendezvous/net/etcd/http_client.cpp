#include "rendezvous/net/etcd/http_client.h"

#include <boost/algorithm/string/split.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <cstdlib>
#include <filesystem>
#include <utility>

#include "rendezvous/protocol/names.h"

namespace ddprun::rdzv {
namespace {

namespace http = boost::beast::http;
namespace ssl = asio::ssl;
using Request = http::request<http::string_body>;
using Response = HttpClient::Response;

constexpr Duration kResponseLimit = std::chrono::seconds(4);
constexpr size_t kMostResponseBytes = 16 << 20;

/// The OpenSSL in the portable binary looks in a folder of the machine that built it. On another
/// machine anyone might own that path.
bool openssl_folder_is_the_systems() {
  const std::string_view folder = X509_get_default_cert_area();
  return folder.starts_with("/etc/") || folder.starts_with("/usr/");
}

/// Folders are read here and now. OpenSSL would search them during the handshake, on the loop.
void trust_system_authorities(ssl::context& context) {
  const auto setting = [](const char* variable, const char* built_in) -> std::string {
    if (const char* value = std::getenv(variable)) return value;
    return openssl_folder_is_the_systems() ? built_in : "";
  };
  std::vector<std::string> files = {setting("SSL_CERT_FILE", X509_get_default_cert_file()),
                                    "/etc/ssl/certs/ca-certificates.crt",
                                    "/etc/pki/tls/certs/ca-bundle.crt"};
  std::vector<std::string> folders;
  boost::split(folders, setting("SSL_CERT_DIR", X509_get_default_cert_dir()),
               [](char c) { return c == ':'; });
  for (const std::string& folder : folders) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error)) {
      // OpenSSL trusts only the files named by a hash, such as 5ed36f99.0.
      const std::string name = entry->path().filename();
      if (name.find_first_not_of("0123456789abcdef.") == name.npos) files.push_back(entry->path());
    }
  }
  ErrorCode absent;
  for (const std::string& file : files) context.load_verify_file(file, absent);
}

/// Throws, with `file` set to the one at fault.
std::shared_ptr<ssl::context> make_tls_context(const EtcdOptions& options, std::string& file) {
  // No clean-up at exit, when this thread may still be reading.
  OPENSSL_init_ssl(
      OPENSSL_INIT_NO_ATEXIT | (openssl_folder_is_the_systems() ? 0 : OPENSSL_INIT_NO_LOAD_CONFIG),
      nullptr);
  auto context = std::make_shared<ssl::context>(ssl::context::tls_client);
  SSL_CTX_set_min_proto_version(context->native_handle(), TLS1_2_VERSION);
  context->set_verify_mode(ssl::verify_peer);
  // OpenSSL would otherwise ask for an encrypted key's password on the terminal.
  context->set_password_callback([](auto...) { return std::string(); });
  file = options.ca_file;
  file.empty() ? trust_system_authorities(*context) : context->load_verify_file(file);
  if (options.cert_file.empty()) return context;
  context->use_certificate_chain_file(file = options.cert_file);
  if (!options.key_file.empty()) file = options.key_file;
  context->use_private_key_file(file, ssl::context::pem);
  return context;
}

/// Asio has no words for a system error that OpenSSL 3 passes on, such as a missing file.
std::string reason_for(const ErrorCode& error) {
  const auto code = static_cast<unsigned>(error.value());
  const bool from_system =
      error.category() == asio::error::get_ssl_category() && ERR_GET_LIB(code) == ERR_LIB_SYS;
  return from_system ? std::generic_category().message(ERR_GET_REASON(code)) : error.message();
}

template <typename Stream>
asio::awaitable<Response> round_trip(Stream& stream, const Request& request) {
  co_await http::async_write(stream, request, asio::use_awaitable);
  boost::beast::flat_buffer buffer(kMostResponseBytes);
  http::response_parser<http::string_body> parser;
  parser.body_limit(kMostResponseBytes);
  co_await http::async_read(stream, buffer, parser, asio::use_awaitable);
  co_return Response{.status = parser.get().result_int(), .body = std::move(parser.get().body())};
}

/// With `tls`, verifies that the server's certificate is for `host`.
asio::awaitable<Response> exchange(ConnectionPtr connection, std::shared_ptr<ssl::context> tls,
                                   std::string host, Request request) {
  std::optional<ssl::stream<Tcp::socket&>> secure;
  Note failure{tls ? Topic::tls_closed : Topic::plain_http_closed};
  try {
    if (!tls) co_return co_await round_trip(connection->socket(), request);
    SSL* handle = secure.emplace(connection->socket(), *tls).native_handle();
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(handle), host.c_str()) == 0) {
      SSL_set1_host(handle, host.c_str());
      SSL_set_tlsext_host_name(handle, host.c_str());
    }
    co_await secure->async_handshake(ssl::stream_base::client, asio::use_awaitable);
    co_return co_await round_trip(*secure, request);
  } catch (const boost::system::system_error& thrown) {
    const ErrorCode error = thrown.code();
    if (error.category() == asio::error::get_ssl_category()) {
      failure = {.topic = Topic::tls_error, .detail = reason_for(error)};
      const long verdict = secure ? SSL_get_verify_result(secure->native_handle()) : X509_V_OK;
      if (verdict != X509_V_OK)
        failure = {Topic::tls_unverified, "", X509_verify_cert_error_string(verdict)};
    } else if (error.category() == make_error_code(http::error::bad_version).category() &&
               error != http::error::end_of_stream && error != http::error::partial_message) {
      failure.topic = Topic::not_http;
    }
  }
  co_return Response{std::move(failure)};
}

}  // namespace

void HttpClient::load_tls(const EtcdOptions& options,
                          const std::function<void(std::optional<Problem>)>& done) try {
  loading_.emplace(loop_, [this, options, done]() -> BlockingCall::Callback {
    Note failure{Topic::bad_tls_file};
    try {
      return [this, done, context = make_tls_context(options, failure.ours)] {
        tls_ = context;
        done(std::nullopt);
      };
    } catch (const boost::system::system_error& error) {
      failure.detail = reason_for(error.code());
      return [done, failure] { done(Problem{failure}); };
    }
  });
} catch (const std::system_error& error) {
  done(Problem{{.topic = Topic::tls_error, .detail = error.what()}});
}

void HttpClient::cancel() {
  dialer_.cancel();
  deadline_.reset();
  ErrorCode ignored;
  if (connection_) std::exchange(connection_, nullptr)->socket().close(ignored);
}

void HttpClient::post(const Endpoint& server, const std::string& path, const std::string& body,
                      std::function<void(Response)> on_response) {
  cancel();
  on_response_ = std::move(on_response);
  Request request(http::verb::post, path, 11, body);
  request.set(http::field::host, to_text(server));
  request.set(http::field::content_type, "application/json");
  request.keep_alive(false);
  request.prepare_payload();
  dialer_.connect(server, [this, server, request](ConnectionPtr connection, Outage outage) {
    if (!connection) return complete({std::move(outage)});
    connection_ = std::move(connection);
    deadline_ = call_after(loop_, kResponseLimit, [this] {
      complete({Note{.topic = Topic::http_timeout, .limit = kResponseLimit}});
    });
    asio::co_spawn(loop_, exchange(connection_, tls_, server.host, request),
                   while_alive(deadline_, [this](const std::exception_ptr&, Response response) {
                     response.own_address = host_of(connection_->local());
                     complete(std::move(response));
                   }));
  });
}

void HttpClient::complete(Response response) {
  cancel();
  std::exchange(on_response_, nullptr)(std::move(response));
}

}  // namespace ddprun::rdzv
