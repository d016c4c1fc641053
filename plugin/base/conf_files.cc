#include "plugin/base/conf_files.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <optional>
#include <set>
#include <sstream>

namespace truesum {
namespace {

struct Assignment {
  std::string name;
  std::string value;
  std::string place;
};

bool DropPrefix(const std::string& prefix, std::string* text) {
  if (text->rfind(prefix, 0) != 0) return false;
  *text = Trim(text->substr(prefix.size()));
  return true;
}

// Takes off quotes and a comment. What is malformed stays, so that the setting's error shows it.
std::string BareValue(const std::string& text) {
  const std::string value = Trim(text);
  if (value[0] == '"' || value[0] == '\'') {
    const size_t end = value.find(value[0], 1);
    const std::string rest = end == std::string::npos ? value : Trim(value.substr(end + 1));
    return rest.empty() || rest[0] == '#' ? value.substr(1, end - 1) : value;
  }
  return Trim(text.substr(0, std::min(text.find(" #"), text.find("\t#"))));
}

// Gives nothing for a line that sets no variable of truesum's, and warns if it seems to try.
std::optional<Assignment> ReadOwnLine(std::string line, const std::string& place,
                                      std::vector<std::string>* warnings) {
  // In UTF-16, every other byte of such a line is zero.
  const bool wide = line.find('\0') != std::string::npos;
  line.erase(std::remove(line.begin(), line.end(), '\0'), line.end());
  line = Trim(line);
  DropPrefix("\xEF\xBB\xBF", &line);
  if (!DropPrefix("export ", &line)) DropPrefix("export\t", &line);
  const size_t equals = line.find('=');
  std::string name = Trim(line.substr(0, std::min(equals, line.find('#'))));
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  if (name.find("TRUESUM_") == std::string::npos) return std::nullopt;
  if (wide) {
    warnings->push_back(place + " is ignored, since the file is in UTF-16: save it as UTF-8");
  } else if (equals >= line.find('#') || name.rfind("TRUESUM_", 0) != 0) {
    warnings->push_back(place + " is ignored, since it is not of the form NAME=value: " + line);
  } else {
    return Assignment{name, BareValue(line.substr(equals + 1)), place};
  }
  return std::nullopt;
}

}  // namespace

// NCCL copies its lines into the environment, but only when it first needs them. All ranks must get
// the same settings, whether that has happened or not. So the lines that NCCL copies win over the
// others, and a value in the environment that is such a copy is read as its line is.
std::vector<std::string> AddConfFiles(const std::vector<std::string>& paths, Variables* variables) {
  std::vector<std::string> warnings;
  std::set<std::string> copied;
  std::map<std::string, Assignment> applied;
  std::vector<Assignment> others;
  for (const std::string& path : paths) {
    std::ifstream file(path);
    int number = 0;
    for (std::string line; std::getline(file, line);) {
      const std::string place = fmt::format("line {} of {}", ++number, path);
      const size_t equals = line.find('=');
      const std::string name = line.substr(0, equals);
      bool is_copy = false;
      if (line[0] != '#' && equals != std::string::npos && copied.insert(name).second) {
        // The carriage return of a Windows line ending is in NCCL 2.28's copy, and not in 2.30's.
        const std::string whole = line.substr(equals + 1);
        const std::string value = whole.substr(0, whole.size() - (line.back() == '\r' ? 1 : 0));
        const std::string& found = variables->emplace(name, value).first->second;
        is_copy = found == value || found == whole;
      }
      // Some editors end lines with a carriage return alone.
      std::istringstream parts(line);
      for (std::string part; std::getline(parts, part, '\r'); is_copy = false) {
        const std::optional<Assignment> own = ReadOwnLine(part, place, &warnings);
        if (!own) continue;
        if (is_copy) variables->erase(name);
        if (is_copy && own->name == name) {
          variables->emplace(name, own->value);
          applied.emplace(name, *own);
        } else if (own->name != name && applied.count(own->name) == 0) {
          others.push_back(*own);
        }
      }
    }
  }
  for (const Assignment& own : others) {
    variables->emplace(own.name, own.value);
    const auto winner = applied.find(own.name);
    if (winner != applied.end() && winner->second.value != own.value) {
      warnings.push_back(own.place + " is ignored, since " + winner->second.place + " also sets " +
                         own.name + ", in the form that NCCL applies");
    }
  }
  return warnings;
}

}  // namespace truesum
