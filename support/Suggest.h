// Guesses what a misspelt name stands for. Every layer may include this.

#ifndef FUSESTEP_SUPPORT_SUGGEST_H
#define FUSESTEP_SUPPORT_SUGGEST_H

#include <algorithm>
#include <cctype>
#include <functional>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace fusestep {

/// How many letters must be added, dropped, changed or swapped with a
/// neighbour. Case does not count.
inline size_t countEdits(std::string_view from, std::string_view to) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(from[i])) ==
           std::tolower(static_cast<unsigned char>(to[j]));
  };
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last = row;
  std::vector<size_t> before = row;
  for (size_t i = 0; i < from.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i + 1;
    for (size_t j = 0; j < to.size(); ++j) {
      row[j + 1] = std::min(std::min(row[j], last[j + 1]) + 1,
                            last[j] + (same(i, j) ? 0 : 1));
      if (i > 0 && j > 0 && same(i, j - 1) && same(i - 1, j))
        row[j + 1] = std::min(row[j + 1], before[j - 1] + 1);
    }
  }
  return row.back();
}

/// The end of a message about `word`: a question that offers the nearest of the
/// `known` names, or nothing if none is near.
template <typename Names, typename Project = std::identity>
std::string suggest(std::string_view word, Names &&known, Project project = {},
                    std::string_view sigil = "") {
  std::string nearest;
  size_t limit = (word.size() + 4) / 3;
  for (auto &&entry : known) {
    const std::string name(std::invoke(project, entry));
    if (const size_t edits = countEdits(word, name);
        edits < limit && name != word) {
      nearest = name;
      limit = edits;
    }
  }
  return nearest.empty()
             ? ""
             : "; did you mean '" + std::string(sigil) + nearest + "'?";
}

} // namespace fusestep

#endif // FUSESTEP_SUPPORT_SUGGEST_H
