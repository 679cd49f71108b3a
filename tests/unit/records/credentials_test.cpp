#include "tracer/records/credentials.hpp"

#include <gtest/gtest.h>

#include <random>

#include "support/memory_sink.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope {
namespace {

using namespace std::string_literals;

/// Made here, so that no scanner of repositories takes this file for a leak.
std::string random_letters(std::size_t count) {
  std::string text;
  while (text.size() < count) text += "A7QX3";
  return text.substr(0, count);
}

/// Each § of `pattern` stands for the secret.
void expect_masked(const std::string& pattern, const std::string& secret = "hunter2") {
  const auto filled = [&](const std::string& value) {
    std::string text = pattern;
    for (std::size_t at = 0; (at = text.find("§")) != std::string::npos;)
      text.replace(at, "§"s.size(), value);
    return text;
  };
  EXPECT_EQ(masked(filled(secret)), filled("***"));
  EXPECT_EQ(masked(filled("***")), filled("***"));
}

TEST(Credentials, AreKnownByTheirNames) {
  for (const char* pattern :
       {"train.py --token § --lr 3", "--hub_token=§ --api-key § -password §",
        "wandb.api_key=§ +db.password=§ trainer.lr=1", "env HF_TOKEN=§ PGPASSWORD=§ python",
        "AWS_SECRET_ACCESS_KEY=§ DB_PASS=§", R"({"apiKey": "§", "clientSecret":"§"})",
        R"({\"token\": \"§\", \"n\": 1})", "Config(token='§', authkey=b'§', n=1)",
        "Command '['login', '--token', '§']' failed", "password: §\nuser: me", "secret = §",
        "load(use_auth_token=§)", "X-Api-Key: §", "Server=db;Uid=me;Pwd=§;", "os.environ['HF_TOKEN'] = '§'"})
    expect_masked(pattern);
  expect_masked("--password '§' next", "two words");
  expect_masked(R"({"password": "§", "n": 1})", R"(a\"b)");
  expect_masked("--password §", "1234");
  expect_masked("wandb login § && run --key § --max_token §", random_letters(40));
}

TEST(Credentials, TakeTheirWholeArgument) {
  expect_masked("python\0--password\0§\0--token=§\0--lr\0003\0"s, "it's two words)");
  expect_masked("sh\0-c\0train --token § --lr 3\0"s);
}

TEST(Credentials, AreKnownByTheirPlaceInAUrlOrAHeader) {
  for (const char* user : {"me:hunter2", "token", ":hunter2", "me:p@ss", "id:ab/cd+e"})
    expect_masked("403 for https://§@bucket.example:8080/a.tar", user);
  expect_masked("curl -u § host", "me:hunter2");
  for (const char* pattern : {"https://b.example/a?X-Amz-Credential=§&X-Amz-Expires=60",
                              "https://b.example/a?X-Amz-Security-Token=§&X-Amz-Signature=§ failed",
                              "https://b.example/a?sv=2022&sig=§&sp=r", "--data=https://b.example/a?key=§",
                              "/a?access_token=§&n=1", "https://hooks.slack.com/services/§ is gone"})
    expect_masked(pattern);
  for (const char* pattern : {"Authorization: §\nHost: a", "{'Authorization': '§', 'Accept': '*'}",
                              "curl -H 'Proxy-Authorization: §' host", "Cookie: §"})
    expect_masked(pattern, "Basic bWU6aHVudGVyMg==");
  expect_masked("sent Bearer § twice", random_letters(24));
}

TEST(Credentials, AreKnownByTheirIssuersPrefix) {
  for (const std::string prefix :
       {"hf_", "ghp_", "github_pat_", "glpat-", "sk-", "xoxb-", "AKIA", "AIza", "eyJ"})
    expect_masked("rejected " + prefix + "§.", random_letters(34));
  expect_masked(
      "bad -----BEGIN RSA PRIVATE "
      "KEY-----§ file",
      "\nabc\ndef\n-----END RSA PRIVATE KEY-----");
}

TEST(Credentials, AreNotTheWordsOfTraining) {
  for (const char* text : {
           "train.py --max_tokens 512 --tokenizer gpt2 --pad_token [PAD] --eos-token </s> --key_dim 64",
           "--pad_token pad --bos_token=start --eos_token_id 2 --token_dropout 0.1 --tokens-per-sample 2048",
           "--json-key text --key image --metric_key=eval_loss --num_key_value_heads 8 --sort-key length",
           "--use_auth_token --lr 3 --token True --token 50256 --token <s> hub_token=None token= n=1",
           "pass=backward --forward_pass fused loss_per_token=2.5 time_to_first_token: 0.2 signature=f(x)",
           "KeyError: 'model.layers.0.self_attn.key'; Missing key(s) in state_dict: \"encoder.key.weight\"",
           "python -u train.py --user 1000:1000 PWD=/home/me --credentials /etc/gcp.json --secret_file s.txt",
           "hf_hub_download hf_AutoModelForCausalLM sk-learn task-0123456789abcdef0123 ASIA_PACIFIC",
           "tcp://10.0.0.1:29500 http://[::1]:80/a@b hf://datasets/a/b@main ssh://git@host/a",
           "https://host/@scope",
           "docker://image:tag@sha256:abc abfss://data@account.example/a c10::Token::get if token == eos",
           "/src/auth.py\t12\tget_token\n/src/token.py\t3\tpassword\n",
       })
    EXPECT_EQ(masked(text), text);
}

TEST(Credentials, AnyTextCanBeMasked) {
  const std::vector<std::string> parts{
      "token", "--token", "-u", "key", "Cookie", "=", ":", " ", "'",   "\"",
      "\\",    "b",       ",",  "://", "@",      "?", "/", "]", "\0"s, "PRIVATE KEY-----"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  for (int round = 0; round < 50'000; ++round) {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += parts[random() % parts.size()];
    const std::string result = masked(text);
    ASSERT_TRUE(result == text || result.find("***") != std::string::npos) << text;
  }
}

TEST(Credentials, ReachNoSinkFromAnyReader) {
  const std::string url = "https://me:hunter2@host/a";
  const std::string safe = "https://***@host/a";
  testing::MemorySink sink;
  ProcessWriter writer(sink, {.command = "train " + url});
  writer.add(Ending{.exception = url});
  writer.add(Stack{.frames = url});
  writer.add(LoggedFailure{.text = url});
  writer.add(Setting{SettingScope::config, "hub_token", "hunter2"});
  writer.add_environment("NCCL_TOPO_FILE", url);
  writer.note("any", url);
  writer.finish();
  const auto& read = sink.processes.at(0);
  EXPECT_EQ(read.process.command, "train " + safe);
  EXPECT_EQ(read.all<Ending>().at(0).exception, safe);
  EXPECT_EQ(read.all<Stack>().at(0).frames, safe);
  EXPECT_EQ(read.all<LoggedFailure>().at(0).text, safe);
  EXPECT_EQ(read.all<Setting>().at(0).value, "***");
  EXPECT_EQ(read.all<Setting>().at(1).value, safe);
  EXPECT_EQ(read.all<QualityNote>().at(0).message, safe);
}

}  // namespace
}  // namespace ampscope
