// The one rule that masks credentials in text, since users share recordings and reports. It runs inside the
// job too, so it is all in this header and needs only the standard library.
//
// A credential is known by the name in front of it (`--hub_token X`, `"password": "X"`, `?sig=X`), by its
// place in a URL, or by the prefix that its issuer gives it. Training has tokens and keys of its own, so a
// name is judged by its last two words: `hub_token` is a secret, and `pad_token` and `token_dropout` are not.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "tracer/records/names.hpp"

namespace ampscope {
namespace credentials {

inline constexpr std::string_view kMask = "***";
/// Looking further ahead would let a crafted text take quadratic time.
inline constexpr std::size_t kLongestLogin = 2048;

/// The part of a text that is to be masked.
struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
};

// Those of <cctype> depend on the job's locale.
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_letter(char c) { return is_upper(c) || (c >= 'a' && c <= 'z'); }
constexpr bool is_alphanumeric(char c) { return is_letter(c) || is_digit(c); }
constexpr bool is_in_name(char c) { return is_alphanumeric(c) || c == '_' || c == '-' || c == '.'; }
constexpr bool is_quote(char c) { return c == '"' || c == '\''; }
constexpr bool is_in_line(char c) { return c != '\n' && c != '\r' && c != '\0'; }
constexpr bool is_in_word(char c) { return is_in_line(c) && c != ' ' && c != '\t' && !is_quote(c); }

constexpr bool is_among(std::string_view word, const auto& words) {
  return std::ranges::find(words, word) != words.end();
}

/// Where the characters from `at` on stop being `wanted`.
constexpr std::size_t skip(std::string_view text, std::size_t at, auto wanted) {
  while (at < text.size() && wanted(text[at])) ++at;
  return at;
}

constexpr std::size_t skip_any(std::string_view text, std::size_t at, std::string_view characters) {
  return std::min(text.find_first_not_of(characters, at), text.size());
}

constexpr std::string_view longest_alphanumeric_run(std::string_view text) {
  std::string_view longest;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t end = skip(text, at, is_alphanumeric);
    if (end - at > longest.size()) longest = text.substr(at, end - at);
    at = end + 1;
  }
  return longest;
}

constexpr bool looks_random(std::string_view value) {
  const std::string_view run = longest_alphanumeric_run(value);
  return run.size() >= 16 && std::ranges::any_of(run, is_digit) && std::ranges::any_of(run, is_letter);
}

/// Takes the last word off a name in snake_case, kebab-case or camelCase, and returns it in lower case.
inline std::string take_last_word(std::string_view& name) {
  while (!name.empty() && !is_letter(name.back())) name.remove_suffix(1);
  std::size_t begin = name.size();
  while (begin > 0 && is_letter(name[begin - 1])) {
    --begin;
    if (is_upper(name[begin]) && ((begin > 0 && !is_upper(name[begin - 1])) || !is_upper(name.back()))) break;
  }
  std::string word(name.substr(begin));
  name.remove_suffix(word.size());
  for (char& c : word) c = is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
  return word;
}

/// What a name says of its value.
enum class Secrecy {
  none,
  if_random,     ///< `--key` may be a column's name or an API key.
  unless_plain,  ///< `--token` may be a switch, a count or a word of the vocabulary.
  always,
  in_url,  ///< The parameters of a signed URL have names that mean other things elsewhere.
  header,  ///< The value has several words.
};

inline Secrecy secrecy_of(std::string_view name) {
  constexpr auto kPasswords =
      names("password", "passwd", "passphrase", "secret", "apikey", "accesskey", "secretkey", "privatekey",
            "authkey", "accesstoken", "authtoken", "apitoken");
  constexpr auto kKindsOfKey =
      names("api", "access", "secret", "private", "account", "auth", "license", "master", "subscription",
            "encryption", "signing", "app", "client", "wandb", "openai");
  constexpr auto kKindsOfPass = names("db", "database", "user", "admin", "root", "proxy", "smtp", "ftp",
                                      "redis", "mysql", "pg", "registry", "docker", "github", "git");
  constexpr auto kOfVocabulary = names(
      "pad", "padding", "bos", "eos", "eod", "eot", "sos", "unk", "mask", "sep", "cls", "class", "start",
      "end", "stop", "special", "image", "audio", "video", "placeholder", "initializer", "instance", "prefix",
      "suffix", "blank", "delimiter", "per", "next", "first", "last", "max", "min", "num", "unexpected");
  const std::string last = take_last_word(name);
  const std::string before = take_last_word(name);
  if (std::ranges::any_of(kPasswords, [&](std::string_view word) { return last.ends_with(word); }))
    return Secrecy::always;
  if (last == "token") return is_among(before, kOfVocabulary) ? Secrecy::if_random : Secrecy::unless_plain;
  if (last == "key") return is_among(before, kKindsOfKey) ? Secrecy::always : Secrecy::if_random;
  if (is_among(last, names("pass", "pw", "pat")))
    return is_among(before, kKindsOfPass) ? Secrecy::always : Secrecy::if_random;
  if (is_among(last, names("auth", "credential", "credentials", "pwd", "jwt", "sas")))
    return Secrecy::unless_plain;
  if (is_among(last, names("authorization", "cookie"))) return Secrecy::header;
  if (is_among(last, names("sig", "signature", "hmac"))) return Secrecy::in_url;
  return is_among(last, names("bearer", "login", "keys", "tokens", "secrets")) ? Secrecy::if_random
                                                                               : Secrecy::none;
}

inline bool is_secret(Secrecy secrecy, std::string_view value) {
  constexpr auto kSwitches = names("", "true", "True", "false", "False", "none", "None", "null");
  if (secrecy == Secrecy::none || secrecy == Secrecy::in_url || is_among(value, kSwitches)) return false;
  // A command is masked in the job, and again once its arguments have been joined.
  if (value.substr(0, value.find(' ')) == kMask) return false;
  if (secrecy == Secrecy::always || secrecy == Secrecy::header || looks_random(value)) return true;
  const bool is_count = value.size() < 8 && std::ranges::all_of(value, is_digit);
  const bool is_path_or_symbol = std::string_view("/~<[").find(value.front()) != std::string_view::npos;
  return secrecy == Secrecy::unless_plain && !is_count && !is_path_or_symbol;
}

/// Where the value begins that belongs to the name that ends at `at`, if it has one.
constexpr std::optional<std::size_t> value_after(std::string_view text, std::size_t at,
                                                 bool takes_next_word) {
  const std::size_t sign = skip_any(text, skip_any(text, at, "\\\"']"), " ");
  const std::string_view rest = text.substr(sign);
  if (rest.starts_with("==") || rest.starts_with("::")) return std::nullopt;
  if (rest.starts_with('=') || rest.starts_with(':')) {
    // `token= next=1` has an empty value, while `token = X` and `token: X` have one.
    return rest.starts_with('=') && sign == at ? sign + 1 : skip_any(text, sign + 1, " ");
  }
  // Python prints a command as ['--token', 'X'].
  const bool is_listed = rest.starts_with(',') && is_quote(text[sign - 1]);
  const std::size_t next = is_listed || rest.starts_with('\0') ? skip_any(text, sign + 1, " ") : sign;
  const bool is_flag = text.substr(skip_any(text, next, "\"'")).starts_with("--");
  return takes_next_word && next > at && !is_flag ? std::optional(next) : std::nullopt;
}

/// The value that begins at `at`: what is in its quotes, or else the characters that are `wanted`.
constexpr Span value_at(std::string_view text, std::size_t at, auto wanted) {
  // The quote may be escaped, or follow the b of Python's bytes.
  const std::size_t quote = skip_any(text, at, text.substr(at).starts_with('b') ? "b" : "\\");
  if (quote < text.size() && is_quote(text[quote])) {
    const bool is_escaped = text[at] == '\\';
    std::size_t end = quote + 1;
    while (end < text.size() && is_in_line(text[end]) && text[end] != text[quote])
      end = std::min(text.size(), end + (text[end] == '\\' && !is_escaped ? 2 : 1));
    while (is_escaped && end > quote + 1 && text[end - 1] == '\\') --end;
    return {quote + 1, end};
  }
  std::size_t end = skip(text, at, wanted);
  // Punctuation at its end belongs to the sentence, unless an argument ends there.
  while (end > at && !text.substr(end).starts_with('\0') &&
         std::string_view(",;)]}\\").find(text[end - 1]) != std::string_view::npos)
    --end;
  return {at, end};
}

/// The secret value of the name at `name`.
inline std::optional<Span> named_secret(std::string_view text, Span name) {
  const std::string_view word = text.substr(name.begin, name.end - name.begin);
  const char before = name.begin > 0 ? text[name.begin - 1] : ' ';
  const bool is_in_url = before == '?' || before == '&';
  Secrecy secrecy = secrecy_of(word);
  if (is_in_url && (secrecy == Secrecy::in_url || word == "key" || word == "code")) secrecy = Secrecy::always;
  if (secrecy == Secrecy::none) return std::nullopt;
  const bool takes_next_word = word.starts_with('-') || is_among(word, names("Bearer", "bearer", "login"));
  const std::optional<std::size_t> begin = value_after(text, name.end, takes_next_word);
  if (!begin) return std::nullopt;
  // No value needs this much to be judged, and the limit keeps a text full of names from taking quadratic
  // time.
  constexpr std::size_t kEnoughToJudge = 256;
  const auto is_in_value = [&](char c) {
    if (before == '\0') return c != '\0';
    if (secrecy == Secrecy::header) return is_in_line(c) && !is_quote(c);
    return is_in_word(c) && !(is_in_url && c == '&') && !(secrecy == Secrecy::if_random && c == ',');
  };
  const Span head = value_at(text.substr(0, *begin + kEnoughToJudge), *begin, is_in_value);
  if (!is_secret(secrecy, text.substr(head.begin, head.end - head.begin))) return std::nullopt;
  return value_at(text, *begin, is_in_value);
}

/// The user and password of the URL whose scheme is at `scheme`. Either may be the token.
constexpr std::optional<Span> user_in_url(std::string_view text, Span scheme) {
  if (!text.substr(scheme.end).starts_with("://")) return std::nullopt;
  const std::size_t begin = scheme.end + 3;
  std::string_view url = text.substr(begin, kLongestLogin);
  url = url.substr(0, skip(url, 0, is_in_word));
  const std::string_view authority = url.substr(0, url.find_first_of("/?#"));
  const std::size_t colon = authority.find(':');
  std::size_t at = authority.rfind('@');
  // What follows the colon is no port, so it is a password with a slash that nobody escaped.
  if (at == std::string_view::npos && colon != std::string_view::npos && !authority.starts_with('[') &&
      !std::ranges::all_of(authority.substr(colon + 1), is_digit)) {
    at = url.find('@');
  }
  if (at == std::string_view::npos || at == 0 || url.substr(at).starts_with("@sha256:")) return std::nullopt;
  // Azure's storage names its container there.
  const bool has_no_login = is_among(text.substr(scheme.begin, scheme.end - scheme.begin),
                                     names("ssh", "abfs", "abfss", "wasb", "wasbs"));
  if (has_no_login && colon > at) return std::nullopt;
  return Span{begin, begin + at};
}

/// The `user:password` after curl's flag for it.
constexpr std::optional<Span> user_after_flag(std::string_view text, Span flag) {
  const std::string_view name = text.substr(flag.begin, flag.end - flag.begin);
  if (!is_among(name, names("-u", "--user", "--proxy-user"))) return std::nullopt;
  const std::optional<std::size_t> begin = value_after(text, flag.end, true);
  if (!begin) return std::nullopt;
  const Span span = value_at(text.substr(0, *begin + kLongestLogin), *begin, is_in_word);
  const std::string_view value = text.substr(span.begin, span.end - span.begin);
  // Docker takes `--user 1000:1000`.
  const bool is_login = value.find(':') != std::string_view::npos && std::ranges::any_of(value, is_letter);
  return is_login ? std::optional(span) : std::nullopt;
}

/// A token that its issuer's prefix gives away, without that prefix.
constexpr std::optional<Span> issued_token(std::string_view text, Span word) {
  struct Issuer {
    std::string_view prefix;
    std::size_t run =
        0;  ///< So many letters and digits in a row tell a token from a name like hf_hub_download.
  };
  constexpr Issuer kIssuers[] = {{"hf_", 30},    {"ghp_", 20},      {"gho_", 20},  {"ghu_", 20},
                                 {"ghs_", 20},   {"ghr_", 20},      {"glpat-", 8}, {"github_pat_", 20},
                                 {"sk-", 20},    {"xoxb-", 10},     {"xoxp-", 10}, {"AKIA", 16},
                                 {"ASIA", 16},   {"AIza", 12},      {"ya29.", 12}, {"eyJ", 16},
                                 {"nvapi-", 12}, {"wandb_v1_", 12}, {"dapi", 32},  {"pypi-AgE", 12}};
  const std::string_view name = text.substr(word.begin, word.end - word.begin);
  for (const auto& [prefix, run] : kIssuers) {
    if (name.starts_with(prefix) && longest_alphanumeric_run(name.substr(prefix.size())).size() >= run)
      return Span{word.begin + prefix.size(), word.begin + name.find_last_not_of('.') + 1};
  }
  // The path of a webhook is all that it takes to post.
  for (const std::string_view hook : {"hooks.slack.com/services/", "discord.com/api/webhooks/"}) {
    if (text.substr(word.begin).starts_with(hook))
      return value_at(text, word.begin + hook.size(), is_in_word);
  }
  return std::nullopt;
}

/// The body of a private key in PEM format, whose heading ends with `word`.
constexpr std::optional<Span> private_key(std::string_view text, Span word) {
  constexpr std::string_view kHeading = "PRIVATE KEY-----";
  if (!text.substr(word.begin).starts_with(kHeading)) return std::nullopt;
  const std::size_t begin = word.begin + kHeading.size();
  if (text.substr(begin).starts_with(kMask)) return std::nullopt;
  const std::size_t footer = text.find(kHeading, begin);
  return Span{begin, footer != std::string_view::npos ? footer + kHeading.size() : text.size()};
}

}  // namespace credentials

/// `text` with *** in the place of each credential. Zero bytes separate the arguments of a command. Mask a
/// text before cutting or escaping it.
inline std::string masked(std::string_view text) {
  using namespace credentials;
  std::string result;
  std::size_t copied = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Span word{at, skip(text, at, is_in_name)};
    at = std::max(word.end, at + 1);
    if (word.end == word.begin) continue;
    for (const auto find : {issued_token, private_key, user_in_url, user_after_flag, named_secret}) {
      const std::optional<Span> secret = find(text, word);
      if (!secret || secret->begin == secret->end) continue;
      result.append(text.substr(copied, secret->begin - copied)).append(kMask);
      at = copied = secret->end;
      break;
    }
  }
  return result.append(text.substr(copied));
}

/// The same for the value of a setting, whose name may say that all of it is secret.
inline std::string masked_value(std::string_view name, std::string_view value) {
  return credentials::is_secret(credentials::secrecy_of(name), value) ? std::string(credentials::kMask)
                                                                      : masked(value);
}

}  // namespace ampscope
