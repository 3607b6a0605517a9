// The matrix product, in which nearly all of a step's arithmetic is done.
//
// The result is computed a tile at a time, and a tile's sums stay in registers. Each vector of the right matrix that
// is loaded serves every row of the tile, and each number of the left matrix serves every column.
#include "matrix.h"

#define TILE_ROWS 6
#define TILE_VECTORS (REGISTERS / 8)
#define FIRST_CACHE_FLOATS 8192
#define DEPTH_AT_ONCE (FIRST_CACHE_FLOATS / (TILE_VECTORS * LANES) / 2) // a tile's part of the right matrix fills half

typedef struct {
    Size row, column, first_k, depth;
    const float *right;
    Size right_step;
    const float *start;
    Size start_step;
    const char *upcoming;
    Size upcoming_step; // in bytes, for each k
} Tile;

INLINE void compute_tile(const Product *p, const Tile *tile, int rows, int vectors, bool has_tables) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    const float *left[TILE_ROWS];
    UNROLLED for (int r = 0; r < rows; r++) {
        left[r] = p->left + (has_tables ? p->row_places[tile->row + r] : (tile->row + r) * p->row_step);
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = ZERO;
    }
    const float *right = tile->right;
    Size right_step = tile->right_step;
    const char *upcoming = tile->upcoming;
    for (Size k = tile->first_k; k < tile->first_k + tile->depth; k++) {
        Size place = has_tables ? p->depth_places[k] : k * p->depth_step;
        Vector factors[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) factors[v] = AT(right + v * LANES);
        UNROLLED for (int r = 0; r < rows; r++) {
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += left[r][place] * factors[v];
        }
        right += right_step;
        if (!has_tables) {
            __builtin_prefetch(upcoming, 0, 2);
            upcoming += tile->upcoming_step;
        }
    }
    // The start is added last. A small update of a large weight is then rounded once, not once for each term.
    if (tile->start) {
        const float *start = tile->start + tile->row * tile->start_step + tile->column;
        UNROLLED for (int r = 0; r < rows; r++) {
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += AT(start + r * tile->start_step + v * LANES);
        }
    }
    Size out_step = p->out_step;
    float *out = p->out + tile->row * out_step + tile->column;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) AT(out + r * out_step + v * LANES) = sums[r][v];
    }
}

// Registers cannot be indexed, so each shape of tile is a function of its own.
#define TILE(rows, vectors)                                                                                            \
    static void tile_##rows##_##vectors(const Product *p, const Tile *tile) {                                          \
        if (vectors <= TILE_VECTORS)                                                                                   \
            p->row_places ? compute_tile(p, tile, rows, vectors, true) : compute_tile(p, tile, rows, vectors, false);  \
    }
#define TILES(rows) TILE(rows, 1) TILE(rows, 2) TILE(rows, 3) TILE(rows, 4)
#define NAMES(rows) {tile_##rows##_1, tile_##rows##_2, tile_##rows##_3, tile_##rows##_4}

// clang-format off
TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)
static void (*const TILE_FUNCTIONS[TILE_ROWS][4])(const Product *, const Tile *) = {
    NAMES(1), NAMES(2), NAMES(3), NAMES(4), NAMES(5), NAMES(6)
};
// clang-format on

void multiply(const Product *p) {
    // Rows and depth are shared out evenly, because a tile with few sums, or with few terms, is slow.
    Size row_tiles = count_of(p->rows, TILE_ROWS), fewest_rows = p->rows / row_tiles, longer = p->rows % row_tiles;
    Size depth_each = count_of(p->depth, count_of(p->depth, DEPTH_AT_ONCE));
    Size terms = row_tiles * count_of(p->columns, TILE_VECTORS * LANES) * p->depth;
    // Rows that lie far apart would compete for a few sets of the cache, so they are first copied together.
    float packed[DEPTH_AT_ONCE * TILE_VECTORS * LANES] __attribute__((aligned(CACHE_LINE)));
    Tile tile = {
        .start = p->start,
        .start_step = p->start_step,
        .upcoming = (const char *)(p->upcoming ? p->upcoming : p->right),
        .upcoming_step = least(count_of(p->upcoming_floats * sizeof(float), terms), CACHE_LINE),
    };
    for (tile.first_k = 0; tile.first_k < p->depth; tile.first_k += depth_each) {
        tile.depth = least(depth_each, p->depth - tile.first_k);
        for (tile.column = 0; tile.column < p->columns; tile.column += TILE_VECTORS * LANES) {
            Size vectors = least(TILE_VECTORS, (p->columns - tile.column) / LANES);
            tile.row = 0;
            tile.right = p->right + tile.first_k * p->right_step + tile.column;
            tile.right_step = p->right_step;
            if (row_tiles > 2 && tile.depth * p->right_step > FIRST_CACHE_FLOATS) {
                copy_rows(tile.depth, vectors * LANES, tile.right, p->right_step, packed, vectors * LANES);
                tile.right = packed;
                tile.right_step = vectors * LANES;
            }
            for (Size number = 0; number < row_tiles; number++) {
                Size rows = fewest_rows + (number < longer);
                TILE_FUNCTIONS[rows - 1][vectors - 1](p, &tile);
                tile.row += rows;
                tile.upcoming += tile.depth * tile.upcoming_step;
            }
        }
        tile.start = p->out;
        tile.start_step = p->out_step;
    }
}
