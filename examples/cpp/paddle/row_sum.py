"""An ordinary Paddle script. Run it as `xpusim exec --load row_sum.cc row_sum.py`."""

import paddle

for rows, columns in [(4, 4), (6, 4)]:
    paddle.sum(paddle.rand([rows, columns]), axis=1)
