"""A program: a neighbour graph and a first guess in, the layout out.

UMAP compiles and runs for many seconds while it holds the interpreter lock, which in our own process would stop
every search.
"""

import io
import sys

import numpy as np

if __name__ == "__main__":
    from umap import UMAP

    rows, distances, guess = np.load(io.BytesIO(sys.stdin.buffer.read())).values()
    graph = rows, distances.astype(np.float32)
    layout = UMAP(n_neighbors=rows.shape[1], precomputed_knn=graph, init=guess, n_epochs=200, random_state=0)
    sys.stdout.buffer.write(layout.fit_transform(guess).astype(np.float32).tobytes())
