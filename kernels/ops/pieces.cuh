// How the threads of an index_add share out rows. A piece is what one thread takes of one row.

#ifndef TRUESUM_KERNELS_OPS_PIECES_CUH_
#define TRUESUM_KERNELS_OPS_PIECES_CUH_

#include <algorithm>

#include "kernels/machine/machine.h"
#include "kernels/ops/queue.h"

namespace truesum::ops {

using Word64 = unsigned long long;  // CUDA's atomics take this type, and not uint64_t.

constexpr int kIndexThreads = 256;
constexpr int kIndexResidentBlocks = 3;

TRUESUM_INLINE int64_t ThreadInGrid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
TRUESUM_INLINE int64_t ThreadsInGrid() { return int64_t{gridDim.x} * blockDim.x; }

// Gives a grid for so many pieces. They differ in cost, so several waves of blocks even out the
// load.
inline Grid GridFor(int64_t pieces, const Queue& queue) {
  return {std::min<int64_t>(DivideUp(pieces, kIndexThreads),
                            queue.gpu().multiprocessors * kIndexResidentBlocks * 8),
          kIndexThreads};
}

// kWidth neighbours in a row: a vector where the addresses allow it, or else one element.
template <class Element, int kWidth>
struct Piece {
  static TRUESUM_INLINE Piece At(const Element* address) {
    if constexpr (kWidth == 1) {
      return {Repeat(*address)};
    } else {
      const uint4 words = *reinterpret_cast<const uint4*>(address);
      return {{{words.x, words.y, words.z, words.w}}};
    }
  }

  TRUESUM_INLINE Element operator[](int i) const { return ElementOf<Element>(vector, i); }

  // That element must still be 0.
  TRUESUM_INLINE void Set(int i, Element element) {
    constexpr int kPerWord = kPerVector<Element> / 4;
    vector.words[i / kPerWord] |= uint32_t{element} << i % kPerWord * 16;
  }

  TRUESUM_INLINE void StoreAt(Element* address) const {
    const uint32_t* words = vector.words;
    if constexpr (kWidth == 1) {
      *address = static_cast<Element>(words[0]);
    } else {
      *reinterpret_cast<uint4*>(address) = {words[0], words[1], words[2], words[3]};
    }
  }

  Vector vector;
};

// Calls work(row, column, offsets) for this thread's share of the pieces of `rows` rows. Threads
// follow the order of memory: along a slice, then through the rows, and then through the slices.
template <int kWidth, class Work>
TRUESUM_INLINE void ForEachPiece(const IndexAddJob& job, int64_t rows, Work work) {
  const int64_t pieces = job.inner.size / kWidth;
  if (pieces == 0) return;
  const int64_t line_step = ThreadsInGrid() / pieces;
  const int64_t piece_step = ThreadsInGrid() % pieces;
  int64_t piece = ThreadInGrid() % pieces;
  for (int64_t line = ThreadInGrid() / pieces; line < rows * job.slices;) {
    const int64_t slice = job.slices == 1 ? 0 : line / rows;
    work(line - slice * rows, slice * job.inner.size + piece * kWidth,
         job.At(slice, piece * kWidth));
    piece += piece_step;
    line += line_step + (piece >= pieces ? 1 : 0);
    if (piece >= pieces) piece -= pieces;
  }
}

}  // namespace truesum::ops

#endif  // TRUESUM_KERNELS_OPS_PIECES_CUH_
