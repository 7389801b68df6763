#include "rendezvous/net/etcd/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <cstring>

#include "rendezvous/net/address.h"

namespace ddprun::rdzv {
namespace {

std::string take_openssl_error() {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return std::strerror(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "unknown error";
}

/// The OpenSSL in the portable binary looks in a folder of the machine that built it. On another
/// machine anyone might own that path.
bool openssl_folder_is_the_systems() {
  const std::string_view folder = X509_get_default_cert_area();
  return folder.starts_with("/etc/") || folder.starts_with("/usr/");
}

void trust_system_authorities(SSL_CTX* context) {
  if (openssl_folder_is_the_systems()) SSL_CTX_set_default_verify_paths(context);
  if (const char* folder = std::getenv("SSL_CERT_DIR"))
    SSL_CTX_load_verify_locations(context, nullptr, folder);
  if (const char* file = std::getenv("SSL_CERT_FILE"))
    SSL_CTX_load_verify_locations(context, file, nullptr);
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    SSL_CTX_load_verify_locations(context, bundle, nullptr);
  }
  ERR_clear_error();
}

}  // namespace

void prepare_openssl() {
  if (!openssl_folder_is_the_systems()) OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
}

TlsContext::TlsContext(const EtcdOptions& options) {
  prepare_openssl();
  context_.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  SSL_CTX* context = context_.get();
  const auto check = [this](bool succeeded, const std::string& what) {
    if (!succeeded && !error_) error_ = "cannot use " + what + ": " + take_openssl_error();
  };
  check(context != nullptr, "TLS");
  if (error_) return;
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // OpenSSL would otherwise ask for an encrypted key's password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  if (options.ca_file.empty()) {
    trust_system_authorities(context);
  } else {
    check(SSL_CTX_load_verify_locations(context, options.ca_file.c_str(), nullptr) == 1,
          "the CA certificate " + options.ca_file);
  }
  if (options.cert_file.empty()) return;
  const std::string& key = options.key_file.empty() ? options.cert_file : options.key_file;
  check(SSL_CTX_use_certificate_chain_file(context, options.cert_file.c_str()) == 1,
        "the certificate " + options.cert_file);
  check(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1, "the key " + key);
}

TlsStream::TlsStream(const TlsContext& context, const std::string& host, std::string request)
    : ssl_(SSL_new(context.context_.get()), SSL_free), request_(std::move(request)) {
  SSL* ssl = ssl_.get();
  SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_connect_state(ssl);
  if (Address::parse(host, 0)) {
    X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str());
  } else {
    SSL_set1_host(ssl, host.c_str());
    SSL_set_tlsext_host_name(ssl, host.c_str());
  }
}

TlsStream::Progress TlsStream::advance(std::string_view received) {
  SSL* ssl = ssl_.get();
  Progress progress;
  char buffer[16 << 10];
  BIO_write(SSL_get_rbio(ssl), received.data(), static_cast<int>(received.size()));
  // Writing runs the handshake first.
  int result =
      request_.empty() ? 1 : SSL_write(ssl, request_.data(), static_cast<int>(request_.size()));
  if (result > 0) {
    request_.clear();
    while ((result = SSL_read(ssl, buffer, sizeof(buffer))) > 0)
      progress.plain.append(buffer, result);
  }
  const int error = SSL_get_error(ssl, result);
  if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_ZERO_RETURN) {
    const long verdict = SSL_get_verify_result(ssl);
    progress.error = "TLS: " + take_openssl_error();
    if (verdict != X509_V_OK)
      *progress.error += std::string(": ") + X509_verify_cert_error_string(verdict);
  }
  while ((result = BIO_read(SSL_get_wbio(ssl), buffer, sizeof(buffer))) > 0) {
    progress.to_send.append(buffer, result);
  }
  return progress;
}

}  // namespace ddprun::rdzv
