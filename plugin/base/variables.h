// Turns the text of environment variables into typed values, accepting what people usually type.

#ifndef TRUESUM_PLUGIN_BASE_VARIABLES_H_
#define TRUESUM_PLUGIN_BASE_VARIABLES_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "plugin/base/status.h"

namespace truesum {

using Variables = std::map<std::string, std::string>;

std::string Trim(const std::string& text);
std::string Lower(std::string text);

// Adds "NAME=value" unless the name has a value already. Returns false if the text has no "=".
bool Insert(const std::string& assignment, Variables* variables);

// Each method leaves `*value` as it is if the variable is empty or invalid.
class VariableReader {
 public:
  explicit VariableReader(const Variables& variables) : variables_(variables) {}

  std::string Text(const std::string& name);
  void Switch(const std::string& name, bool* value);
  void Integer(const std::string& name, int64_t least, int64_t most, int64_t* value);
  // Reads a number up to `most`, or a switch, which gives 1 or 0.
  void SwitchOrInteger(const std::string& name, int64_t most, int64_t* value);
  void Bytes(const std::string& name, int64_t least, int64_t most, int64_t* value);
  void Seconds(const std::string& name, double* value);

  template <class Value>
  void Choice(const std::string& name, const std::vector<std::pair<std::string, Value>>& choices,
              Value* value) {
    std::vector<std::string> words;
    words.reserve(choices.size());
    for (const auto& choice : choices) words.push_back(choice.first);
    const size_t chosen = Position(name, words);
    if (chosen < choices.size()) *value = choices[chosen].second;
  }

  // Reads a list of types, as a bit for each.
  void Types(const std::string& name, uint32_t* bits);

  // Describes the first invalid value, and lists the valid ones.
  const Status& error() const { return error_; }

  // Fails, and suggests the nearest name, unless a variable of this name has been asked for.
  Status CheckName(const std::string& name) const;

 private:
  size_t Position(const std::string& name, const std::vector<std::string>& words);
  void Reject(const std::string& name, const std::string& text, const std::string& good);

  const Variables& variables_;
  std::vector<std::string> known_;
  Status error_;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BASE_VARIABLES_H_
