#include "plugin/base/variables.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "plugin/base/type_names.h"

namespace truesum {
namespace {

using Scale = std::vector<std::pair<std::string, double>>;

// A number with one of the units. from_chars does not depend on the program's locale.
std::optional<double> Quantity(const std::string& text, const Scale& units) {
  double number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  if (parsed.ec != std::errc() || !std::isfinite(number)) return std::nullopt;
  const std::string unit = Lower(Trim(parsed.ptr));
  for (const auto& [name, factor] : units) {
    if (name == unit) return number * factor;
  }
  return std::nullopt;
}

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replace, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

bool Within(std::optional<double> number, int64_t least, int64_t most) {
  return number && *number >= static_cast<double>(least) && *number <= static_cast<double>(most);
}

}  // namespace

std::string Trim(const std::string& text) {
  const char* spaces = " \t\r\n";
  const size_t begin = text.find_first_not_of(spaces);
  if (begin == std::string::npos) return "";
  return text.substr(begin, text.find_last_not_of(spaces) + 1 - begin);
}

std::string Lower(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

bool Insert(const std::string& assignment, Variables* variables) {
  const size_t equals = assignment.find('=');
  if (equals == std::string::npos) return false;
  variables->emplace(Trim(assignment.substr(0, equals)), assignment.substr(equals + 1));
  return true;
}

std::string VariableReader::Text(const std::string& name) {
  known_.push_back(name);
  const auto found = variables_.find(name);
  return found == variables_.end() ? "" : Trim(found->second);
}

size_t VariableReader::Position(const std::string& name, const std::vector<std::string>& words) {
  const std::string text = Text(name);
  std::string good;
  for (size_t i = 0; i < words.size(); ++i) {
    if (words[i] == Lower(text)) return i;
    good += (i == 0 ? "one of " : ", ") + words[i];
  }
  Reject(name, text, good);
  return words.size();
}

void VariableReader::Switch(const std::string& name, bool* value) {
  const size_t word = Position(name, {"1", "on", "true", "yes", "0", "off", "false", "no"});
  if (word < 8) *value = word < 4;
}

void VariableReader::Types(const std::string& name, uint32_t* bits) {
  const std::string text = Text(name);
  const uint32_t types = TypesNamed(text);
  if (types == 0) return Reject(name, text, TypeChoices());
  *bits = types;
}

void VariableReader::Integer(const std::string& name, int64_t least, int64_t most, int64_t* value) {
  const std::string text = Text(name);
  const auto number = Quantity(text, {{"", 1}});
  if (Within(number, least, most) && *number == std::floor(*number)) {
    *value = static_cast<int64_t>(*number);
  } else {
    Reject(name, text, fmt::format("a whole number from {} to {}", least, most));
  }
}

void VariableReader::SwitchOrInteger(const std::string& name, int64_t most, int64_t* value) {
  VariableReader as_switch(variables_);
  VariableReader as_number(variables_);
  bool on = *value != 0;
  as_switch.Switch(name, &on);
  as_number.Integer(name, 0, most, value);
  const std::string text = Text(name);
  if (as_number.error().ok()) return;
  if (as_switch.error().ok()) {
    *value = on ? 1 : 0;
  } else {
    Reject(name, text, fmt::format("on, off, or a whole number from 2 to {}", most));
  }
}

void VariableReader::Bytes(const std::string& name, int64_t least, int64_t most, int64_t* value) {
  Scale units = {{"", 1}, {"b", 1}};
  double factor = 1;
  for (const std::string prefix : {"k", "m", "g"}) {
    factor *= 1024;
    for (const char* suffix : {"", "b", "ib"}) units.emplace_back(prefix + suffix, factor);
  }
  const std::string text = Text(name);
  const auto number = Quantity(text, units);
  if (Within(number, least, most)) {
    *value = static_cast<int64_t>(*number);
  } else {
    Reject(
        name, text,
        fmt::format("a size such as 4096, 64K or 1.5M, from {}K to {}M", least >> 10, most >> 20));
  }
}

void VariableReader::Seconds(const std::string& name, double* value) {
  const std::string text = Text(name);
  const auto seconds =
      Quantity(text, {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}});
  if (seconds && *seconds >= 0) {
    *value = *seconds;
  } else {
    Reject(name, text, "a time such as 30, 500ms, 30s, 5min or 1h, or 0 for never");
  }
}

Status VariableReader::CheckName(const std::string& name) const {
  if (std::count(known_.begin(), known_.end(), name) > 0) return {};
  const auto nearest =
      std::min_element(known_.begin(), known_.end(), [&](const auto& a, const auto& b) {
        return EditDistance(Lower(name), Lower(a)) < EditDistance(Lower(name), Lower(b));
      });
  return {TRUESUM_INVALID_SETTING,
          fmt::format("{} is not a setting; did you mean {}?", name, nearest->c_str())};
}

void VariableReader::Reject(const std::string& name, const std::string& text,
                            const std::string& good) {
  if (text.empty()) return;
  KeepFirst(&error_, {TRUESUM_INVALID_SETTING,
                      fmt::format("{}=\"{}\" is not valid: use {}", name, text, good)});
}

}  // namespace truesum
