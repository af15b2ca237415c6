"""One training step of a small CNN. Run the file to train it, and an MLP, on generated images."""

import numpy as np

from tilewright import ops

BATCH, CLASSES = 64, 10


def cnn(weights, images):
    w1, b1, w2, b2, w3, b3 = weights
    h = ops.max_pool(np.maximum(ops.conv(images, w1, b1), 0), 2)
    h = ops.max_pool(np.maximum(ops.conv(h, w2, b2), 0), 2)
    return h.reshape(len(h), -1) @ w3.T + b3


def mlp(weights, images):
    w1, b1, w2, b2 = weights
    return np.maximum(images.reshape(len(images), -1) @ w1.T + b1, 0) @ w2.T + b2


def cross_entropy(weights, network, images, labels):
    """The mean over the batch. `labels` are one-hot."""
    logits = network(weights, images)
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_odds = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -(labels * log_odds).sum(axis=1).mean()


def descend(network, weights, images, labels, rate):
    """The loss, then the weights after one step of gradient descent."""
    loss, slopes = ops.value_and_grad(cross_entropy)(weights, network, images, labels)
    return loss, *(w - rate * slope for w, slope in zip(weights, slopes, strict=True))


def cnn_step(
    images: "f32[BATCH, 3, 32, 32]",
    labels: "f32[BATCH, CLASSES]",
    rate: "f32[]",
    w1: "f32[16, 3, 3, 3]",
    b1: "f32[16]",
    w2: "f32[32, 16, 5, 5]",
    b2: "f32[32]",
    w3: "f32[CLASSES, 800]",
    b3: "f32[CLASSES]",
):
    return descend(cnn, (w1, b1, w2, b2, w3, b3), images, labels, rate)


def mlp_step(images, labels, rate, w1, b1, w2, b2):
    return descend(mlp, (w1, b1, w2, b2), images, labels, rate)


NETWORKS = {
    "cnn": (cnn, cnn_step, [(16, 3, 3, 3), (32, 16, 5, 5), (CLASSES, 800)]),
    "mlp": (mlp, mlp_step, [(128, 3072), (CLASSES, 128)]),
}


def initial_weights(rng, shapes):
    weights = []
    for shape in shapes:
        weights += [rng.normal(0, 0.5 / np.sqrt(np.prod(shape[1:])), shape), np.zeros(shape[0])]
    return [w.astype(np.float32) for w in weights]


def stripes(rng, count):
    """Noisy stripes of any colour and phase. The class says their direction and their width."""
    classes = rng.integers(CLASSES, size=count)
    angle = (classes % 5 * np.pi / 5).reshape(-1, 1, 1, 1)
    frequency = (0.5 + 0.5 * (classes // 5)).reshape(-1, 1, 1, 1)
    rows, columns = np.ogrid[:32, :32]
    phase = rng.uniform(0, 2 * np.pi, (count, 1, 1, 1))
    wave = np.sin(frequency * (rows * np.cos(angle) + columns * np.sin(angle)) + phase)
    images = wave * rng.uniform(0.2, 1, (count, 3, 1, 1)) + rng.normal(size=(count, 3, 32, 32))
    return images.astype(np.float32), np.eye(CLASSES, dtype=np.float32)[classes]


def compiled_step(step, arrays, **options):
    import inspect

    import tilewright

    names = inspect.signature(step).parameters
    types = {name: f"f32{list(np.shape(a))}" for name, a in zip(names, arrays, strict=True)}
    return tilewright.optimize(step, target="cpu", inputs=types, **options)


def train(name, steps=300, rate=0.05, **options):
    """The share of unseen images that the network classifies rightly after training."""
    network, step, shapes = NETWORKS[name]
    rng = np.random.default_rng(0)
    weights = initial_weights(rng, shapes)
    kernel = compiled_step(step, [*stripes(rng, BATCH), rate, *weights], **options)
    print(f"{name}: {kernel.report['verdict']}, {kernel.report['time_us']:.0f} us a step, measured")
    for number in range(steps):
        loss, *weights = kernel(*stripes(rng, BATCH), rate, *weights)
        if number % 50 == 0:
            print(f"{name}: step {number}, loss {loss:.3f}")
    unseen = [stripes(rng, BATCH) for _ in range(16)]
    return np.mean([network(weights, x).argmax(1) == y.argmax(1) for x, y in unseen])


if __name__ == "__main__":
    accuracies = {name: train(name) for name in NETWORKS}
    for name, accuracy in accuracies.items():
        print(f"{name}: accuracy {accuracy:.1%} on unseen images")
    raise SystemExit(int(min(accuracies.values()) < 0.9))
