// Sort and top-k on the host. A scan collects a row's candidates in the order of their columns, and
// a stable sort of those follows. Whenever the candidates fill their room, all but the best k go,
// and later elements must beat the worst of those. So time is linear, and memory follows k.

#include <algorithm>
#include <type_traits>
#include <vector>

#include "kernels/machine/wide_vectors.h"
#include "kernels/ops/host.h"
#include "kernels/ops/host_radix.h"

namespace truesum::ops {
namespace {

template <class Element>
class RowSorter {
 public:
  explicit RowSorter(const SortJob<Element>& job)
      : job_(job),
        items_(std::min(size_t{job.columns}, 2 * (size_t{job.kept} + kChunk))),
        spare_(items_.size()) {}

  void Sort(int64_t row) {
    const Element* elements = job_.keys + job_.input.Start(row);
    const int64_t stride = job_.input.interleaved;
    stride == 1 ? Collect(elements, std::integral_constant<int, 1>()) : Collect(elements, stride);
    if (count_ > job_.kept && count_ > kFewItems) KeepBest();
    if (count_ <= kFewItems) SortByRanking();
    for (int shift = 0; count_ > kFewItems && shift < kKeyBits; shift += 8) {
      SortByDigit(
          items_.data(), count_, [](Item item) { return KeyOf(item); }, shift, /*bits=*/8,
          spare_.data());
      items_.swap(spare_);
    }
    int64_t to = job_.output.Start(row);
    for (size_t i = 0; i < job_.kept; ++i, to += job_.output.interleaved) {
      const auto column = static_cast<uint32_t>(items_[i] >> kColumnShift);
      job_.sorted[to] = kNarrow ? static_cast<Element>(items_[i]) : elements[column * stride];
      if (job_.indices != nullptr) job_.indices[to] = column;
    }
  }

 private:
  // From the top, an item has the key, the column and, if there is room, the element.
  using Item = uint64_t;
  static constexpr int kKeyBits = Order<Element>::kBits;
  static constexpr bool kNarrow = kKeyBits == 16;
  static constexpr int kKeyShift = 64 - kKeyBits;
  static constexpr int kColumnShift = kKeyShift - 32;
  static constexpr uint32_t kChunk = 64;
  static constexpr size_t kFewItems = 3 * kKeyBits;

  static uint32_t KeyOf(Item item) { return static_cast<uint32_t>(item >> kKeyShift); }

  template <class Stride>
  void Collect(const Element* elements, Stride stride) {
    const Order<Element> order = job_.order;
    uint32_t bound = order.kPadding;
    count_ = 0;
    for (uint32_t first = 0; first < job_.columns; first += kChunk) {
      const uint32_t length = std::min(kChunk, job_.columns - first);
      Element keys[kChunk];
      Element least = order.kPadding;
      for (size_t i = 0; i < length; ++i) {
        keys[i] = static_cast<Element>(order.Key(elements[(first + i) * stride]));
        least = std::min(least, keys[i]);
      }
      if (least >= bound) continue;
      if (count_ + length > items_.size()) bound = KeepBest();
      Item* next = &items_[count_];
      for (size_t i = 0; i < length; ++i) {
        *next = Item{keys[i]} << kKeyShift | (first + i) << kColumnShift |
                (kNarrow ? elements[(first + i) * stride] : 0);
        next += keys[i] < bound ? 1 : 0;
      }
      count_ = next - items_.data();
    }
  }

  // Returns the key of the worst item that stays. A histogram of each byte in turn finds it.
  uint32_t KeepBest() {
    uint32_t worst = 0;
    uint32_t wanted = job_.kept;  // Of the items whose keys begin as `worst` does.
    for (int shift = 56; shift >= kKeyShift; shift -= 8) {
      uint32_t counts[256] = {};
      for (size_t i = 0; i < count_; ++i) {
        const Item digit = (items_[i] >> shift) - (worst << 8);
        if (digit < 256) ++counts[digit];
      }
      uint32_t digit = 0;
      while (counts[digit] < wanted) wanted -= counts[digit++];
      worst = worst << 8 | digit;
    }
    Item* next = items_.data();
    for (size_t i = 0; i < count_; ++i) {
      const uint32_t key = KeyOf(items_[i]);
      const bool ties = key == worst && wanted > 0;
      wanted -= ties ? 1 : 0;
      *next = items_[i];
      next += key < worst || ties ? 1 : 0;
    }
    count_ = job_.kept;
    return worst;
  }

  // An item's place is the number of those that precede it, which takes no branch to count.
  void SortByRanking() {
    using Rank = std::conditional_t<kNarrow, uint32_t, int64_t>;
    Rank orders[kFewItems];
    const auto count = static_cast<uint32_t>(count_);
    for (uint32_t i = 0; i < count; ++i) orders[i] = Rank{KeyOf(items_[i])} << 8 | i;
    for (uint32_t i = 0; i < count; ++i) {
      Rank place = 0;
      for (uint32_t other = 0; other < count; ++other) place += orders[other] < orders[i] ? 1 : 0;
      spare_[place] = items_[i];
    }
    items_.swap(spare_);
  }

  const SortJob<Element> job_;
  std::vector<Item> items_;
  std::vector<Item> spare_;
  size_t count_ = 0;
};

template <class Element>
void SortRows(const SortJob<Element>& job) {
  RowSorter<Element> sorter(job);
  WithWideVectors([&] {
    for (int64_t row = 0; row < job.rows; ++row) sorter.Sort(row);
  });
}

}  // namespace

void RunOnHost(const SortJob<uint16_t>& job) { SortRows(job); }
void RunOnHost(const SortJob<uint32_t>& job) { SortRows(job); }

}  // namespace truesum::ops
