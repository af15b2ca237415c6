"""A hand-written NKI kernel for examples/transposed_matmul.py, to try `tilewright profile` on."""

import nki
import nki.isa as nisa
import nki.language as nl


@nki.jit
def matmul(a, b, columns=512):
    """`a.T @ b`. Each strip of `a` is loaded once, but `b` again for every strip."""
    (K, M), N = a.shape, b.shape[1]
    tile = nl.tile_size.pmax
    out = nl.ndarray((M, N), dtype=a.dtype, buffer=nl.shared_hbm)
    for m in nl.affine_range(0, M, tile):
        strip = [nl.load(a[nl.ds(k, tile), nl.ds(m, tile)]) for k in range(0, K, tile)]
        for n in nl.affine_range(0, N, columns):
            total = nl.ndarray((tile, columns), dtype=nl.float32, buffer=nl.psum)
            for k in nl.affine_range(K // tile):
                moving = nl.load(b[nl.ds(k * tile, tile), nl.ds(n, columns)])
                nisa.nc_matmul(dst=total, stationary=strip[k], moving=moving)
            result = nl.ndarray((tile, columns), dtype=a.dtype, buffer=nl.sbuf)
            nisa.tensor_copy(dst=result, src=total)
            nl.store(out[nl.ds(m, tile), nl.ds(n, columns)], result)
    return out
