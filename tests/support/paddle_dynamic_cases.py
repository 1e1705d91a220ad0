"""Programs for real Paddle that recur, branch, loop, select or transform, as in `paddle_cases`."""

import paddle
from paddle import nn
from paddle.base.layer_helper import LayerHelper
from paddle.static.nn import cond, while_loop
from paddle.tensor.manipulation import tensor_array_to_tensor
from paddle.vision import ops
from paddle_cases import IS_PADDLE_2, ints


def recurrent(x):
    steps, lengths = x.reshape([4, 9, 8]), ints([9, 2, 5, 1]).astype("int32")
    first = x.reshape([-1])[:80].reshape([4, 4, 5])
    calls = [
        nn.LSTM(8, 5)(steps),
        nn.LSTM(8, 5, 2, "bidirect")(steps, (first, first * 2), lengths),
        nn.GRU(8, 5, 2, time_major=True)(steps),
        nn.GRU(8, 5, 2, "bidirect")(steps, first, lengths),
        nn.SimpleRNN(8, 5, 1, "bidirect")(steps, None, lengths),
        nn.SimpleRNN(8, 5, 3, activation="relu")(steps),
    ]
    return paddle.utils.flatten(calls)


def branches(x):
    linear = nn.Linear(6, 6)

    def nested():
        return cond(x.min() > 0, lambda: x * 5, x.tanh), x.sum(1)

    return [
        cond(x.max() > 0, lambda: x + 1, lambda: x * 2),
        cond(x.max() < 0, lambda: x + 1, lambda: linear(x)),
        *cond(x.max() > 0, nested, lambda: (x, x.mean(1))),
    ]


def loops(x):
    def inner(i, y):
        _, y = while_loop(lambda j, _: j < i, lambda j, y: [j + 1, y + x], [ints([0]), y])
        return [i + 1, cond(i % 2 == 0, lambda: y * 0.5, y.sin)]

    def halve(i, y):
        return [i + 1, y * 0.5]

    return [
        *while_loop(lambda _, y: y.max() > 0.1, halve, [ints([0]), x * 1.5]),
        *while_loop(lambda i, _: i < 4, inner, [ints([0]), x * 2]),
        *while_loop(lambda _, y: y.max() > 99, halve, [ints([0]), x * 3]),
    ]


def arrays(x):
    tensor = paddle.tensor

    def step(i, rows):
        tensor.array_write(tensor.array_read(rows, i).tanh() + x[1], i + 1, rows)
        return [i + 1, rows]

    rows = tensor.array_write(x[0], ints([0]))
    _, rows = while_loop(lambda i, _: i < 3, step, [ints([0]), rows])
    joined = (tensor_array_to_tensor(rows, 1, stacks)[0] for stacks in (False, True))
    return [tensor.array_length(rows), tensor.array_read(rows, ints([2])), *joined]


def selections(x):
    whole = (x * 2).astype("int64")
    return [
        *(paddle.nonzero(x > 1), x.masked_select(x > 0.5), paddle.shape(paddle.nonzero(x > 9))),
        *whole.unique(True, True, True),
        *(x[0, :, :, :2] > 0).astype("int32").unique(True, True, True, axis=1, dtype="int32"),
        whole.unique(),
    ]


def corners(x):
    """36 boxes in each of two images."""
    low = x.reshape([2, 36, 4]).abs()
    return paddle.concat([low[..., :2] * 3, low[..., :2] * 3 + low[..., 2:] * 4 + 2], -1)


def multiclass_nms(boxes, scores, version, **attrs):
    attrs = {
        "score_threshold": 0.3,
        "nms_top_k": -1,
        "keep_top_k": -1,
        "nms_threshold": 0.3,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": -1,
    } | attrs
    if not isinstance(boxes, paddle.static.Variable):
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *attrs.values())
    helper = LayerHelper("nms")
    slots = [("Out", "float32"), ("Index", "int32"), ("NmsRoisNum", "int32")][:version]
    outputs = {slot: helper.create_variable_for_type_inference(dtype) for slot, dtype in slots}
    op = "multiclass_nms" + str(version) * (version > 1)
    inputs = {"BBoxes": boxes, "Scores": scores}
    helper.append_op(type=op, inputs=inputs, outputs=outputs, attrs=attrs)
    return list(outputs.values())


def suppression(x):
    boxes, scores = corners(x), x.reshape([2, 4, 36]).sin()
    settings = [
        {},
        {"nms_top_k": 9, "keep_top_k": 12, "background_label": 1},
        {"normalized": False, "keep_top_k": 100, "background_label": 0},
        {"score_threshold": 0.995, "keep_top_k": 2},
    ]
    return [
        *(out for each in settings for out in multiclass_nms(boxes, scores, 3, **each)),
        multiclass_nms(boxes, scores, 3, score_threshold=2.0)[2],
        *(ops.nms(boxes[0], 0.3), ops.nms(boxes[1], 0.2, scores[0, 0])),
    ]


def older_suppression(x):
    boxes, scores = corners(x), x.reshape([2, 4, 36]).sin()
    return [out for n in (1, 2) for out in multiclass_nms(boxes, scores, n, keep_top_k=7)]


def regions(x):
    boxes, counts = corners(x)[0, :5], ints([2, 3]).astype("int32")
    return [
        ops.roi_align(x, boxes, counts, (2, 3), 0.5),
        ops.roi_align(x, boxes, counts, 2, 0.7, 2, aligned=False),
    ]


def anchors(x):
    head, sizes = paddle.concat([x, x.sin(), x.cos(), -x], 1), ints([[90, 120], [64, 48]])
    yolo = (head[:, :, :5], sizes.astype("int32"), [10, 13, 16, 30])
    image, priors, moves = x.tile([5, 4]), corners(x)[0, :6], x[..., :4].reshape([8, 6, 4])
    decode = {"code_type": "decode_center_size"}
    return [
        *ops.yolo_box(*yolo, 3, 0.4, 8),
        *ops.yolo_box(*yolo, 2, 0.4, 8, False, None, 1.2, True, 0.3),
        *ops.prior_box(x, image, [4.0, 6.0], [9.0, 12.0], [2.0, 3.0], flip=True, clip=True),
        *ops.prior_box(x, image, [4.0], [9.0], [2.0], min_max_aspect_ratios_order=True),
        *ops.prior_box(x, image, [4.0], steps=[3.0, 2.0], offset=0.3),
        ops.box_coder(priors, [0.1, 0.1, 0.2, 0.2], moves, **decode),
        ops.box_coder(priors, priors * 0.1, moves.transpose([1, 0, 2]), **decode, axis=1),
        ops.box_coder(priors, priors * 0.1, moves, **decode, box_normalized=False),
        ops.box_coder(priors, priors * 0.1, corners(x)[1, :3]),
        ops.box_coder(priors, [0.1, 0.1, 0.2, 0.2], corners(x)[1, :3], box_normalized=False),
    ]


def spectra(x):
    fft, z = paddle.fft, paddle.complex(x, x.sin())
    signal = x.reshape([2, 144])
    results = [
        *(fft.fft(x), fft.rfft(x, 8, 1), fft.ifft(z, norm="ortho"), fft.fft2(z, norm="forward")),
        *(fft.rfft2(x), fft.ihfft(x), z.conj(), z * z, z + z, z - z.conj(), fft.ifft(x)),
        *(paddle.as_complex(x[..., :2]), z[:, 1, ::2].unsqueeze(0), z.reshape([-1, 9]) * 2),
        fft.ihfft2(x, norm="ortho"),
        paddle.signal.stft(signal, 16, 4, 12),
        paddle.signal.stft(signal, 16, 5, center=False, normalized=True, onesided=False),
    ]
    return [
        *(each.as_real() for each in results),
        *(
            fft.irfft(z),
            fft.irfft2(z, [6, 7]),
            fft.hfft(z),
            fft.hfft2(z),
            z.real(),
            z.imag(),
            z.abs(),
        ),
        *(paddle.signal.frame(signal, 8, 3), paddle.signal.frame(signal.t(), 8, 3, 0)),
    ]


def functions(x):
    small, whole = x.tanh() * 0.9, (x.abs() * 9).astype("int32")
    results = [
        *(small.asin(), small.acos(), x.atan(), x.sinh(), x.cosh(), x.asinh(), small.atanh()),
        *((x.abs() + 1).acosh(), x.cumprod(1), x.logcumsumexp(2), x.logcumsumexp()),
        *(paddle.linalg.det(x), paddle.atan2(x, x.flip(0)), small.abs().logit(0.1)),
        *(paddle.fmax(x, small), paddle.fmin(x, small), *x.kthvalue(2, 1)),
    ]
    if not IS_PADDLE_2:
        results += [(-whole).bitwise_right_shift(whole % 3, False)]
        results += [whole.bitwise_left_shift(whole % 3), (-whole).bitwise_right_shift(whole % 3)]
    return results


def noise(x):
    """Only what does not depend on the numbers drawn."""
    shape, chances = [200, 500], (x > 0).astype("float32")
    draws = [paddle.normal(3.0, 2.0, shape), paddle.uniform(shape, min=-3.0, max=9.0)]
    whole = paddle.randint(2, 7, shape)
    return [
        *(each.mean().round() for each in draws),
        *(draws[0].std().round(), draws[1].max().round(), whole.min(), whole.max()),
        *(paddle.bernoulli(chances), paddle.randperm(9).sort()),
        paddle.multinomial(nn.functional.one_hot(x[0, 0].topk(2)[1], 6).sum(1), 2).sort(),
        paddle.multinomial(nn.functional.one_hot(x[0, 0].argmax(1), 6), 3, True),
    ]


def cases(is_new):
    chosen = [recurrent, selections]
    if is_new or IS_PADDLE_2:  # Paddle 3.3 cannot write these in the old format
        chosen += [
            branches,
            loops,
            arrays,
            suppression,
            regions,
            anchors,
            spectra,
            functions,
            noise,
        ]
    if IS_PADDLE_2:
        chosen.append(older_suppression)
    return {each.__name__: each for each in chosen}
