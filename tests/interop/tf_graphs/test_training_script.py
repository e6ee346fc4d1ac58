"""An ordinary TensorFlow 1 training script, with nothing changed but its `master`."""

import numpy as np
import pytest
import tensorflow as tf

v1 = tf.compat.v1


def dense(x, units, name):
    with v1.variable_scope(name):
        weights = v1.get_variable("weights", [x.shape[1], units])
        bias = v1.get_variable("bias", [units], initializer=v1.truncated_normal_initializer(0, 0.1))
    v1.summary.histogram(name, weights)
    return tf.nn.bias_add(tf.matmul(x, weights), bias)


def train(master, last_step, summary_dir, checkpoint_dir=None):
    """Gives the loss of each step that it took, and the last accuracy."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (200, 4, 3), np.uint8)
    classes = pixels.sum(axis=1).argmax(axis=1)

    def prepare(image, label):
        return tf.reshape(tf.cast(image, tf.float32) / 128 - 1, [-1]), tf.one_hot(label, 3)

    with tf.Graph().as_default():
        v1.set_random_seed(1)
        with tf.device("/cpu:0"):
            data = tf.data.Dataset.from_tensor_slices((pixels, classes))
            data = data.shuffle(100, seed=2).repeat().map(prepare).batch(32).prefetch(1)
            images, labels = v1.data.make_one_shot_iterator(data).get_next()
        with tf.device("/gpu:0"):
            hidden = tf.nn.dropout(tf.nn.relu(dense(images, 24, "hidden")), rate=0.1)
            logits = dense(hidden, 3, "output")
        loss = v1.losses.softmax_cross_entropy(labels, logits)
        _, accuracy = v1.metrics.accuracy(tf.argmax(labels, 1), tf.argmax(logits, 1))
        v1.summary.scalar("loss", loss)

        step = v1.train.get_or_create_global_step()
        rate = v1.train.exponential_decay(0.03, step, 20, 0.8, staircase=True)
        with tf.control_dependencies([v1.assert_less(loss, 10.0), v1.assert_non_negative(labels)]):
            update = v1.train.AdamOptimizer(rate).minimize(loss, step)

        losses = []
        with v1.train.MonitoredTrainingSession(
            master,
            checkpoint_dir=checkpoint_dir and str(checkpoint_dir),
            summary_dir=str(summary_dir),
            hooks=[v1.train.StopAtStepHook(last_step=last_step), v1.train.NanTensorHook(loss)],
            save_summaries_steps=10,
            save_checkpoint_steps=25 if checkpoint_dir else None,
            save_checkpoint_secs=None,
            config=v1.ConfigProto(allow_soft_placement=True, operation_timeout_in_ms=20_000),
        ) as session:
            while not session.should_stop():
                value, score, _ = session.run([loss, accuracy, update])
                losses.append(value)
    v1.summary.FileWriterCache.get(str(summary_dir)).flush()
    return losses, score


def logged(folder, tag):
    return [
        value
        for path in sorted(folder.glob("events.*"))
        for event in v1.train.summary_iterator(str(path))
        for value in event.summary.value
        if value.tag == tag
    ]


def test_it_follows_tensorflows_loss_curve_and_logs_it(start_daemon, tmp_path):
    losses, accuracy = train(start_daemon().target, 60, tmp_path / "ours")
    wanted, wanted_accuracy = train("", 60, tmp_path / "theirs")
    np.testing.assert_allclose(losses, wanted, rtol=1e-3)
    assert np.mean(losses[-10:]) < losses[0] / 3
    assert accuracy == pytest.approx(wanted_accuracy)

    scalars = [value.simple_value for value in logged(tmp_path / "ours", "loss")]
    assert len(scalars) == 6
    assert set(scalars) <= set(map(float, losses))
    assert [value.histo.num for value in logged(tmp_path / "ours", "output_1")] == [24 * 3] * 6


def test_it_resumes_from_its_checkpoint_on_a_new_daemon(start_daemon, tmp_path):
    def both_halves(folder, master):
        first, _ = train(master(), 30, folder, folder)
        second, _ = train(master(), 50, folder, folder)
        assert (len(first), len(second)) == (30, 20)
        return first + second, tf.train.load_checkpoint(str(folder))

    def new_daemon():
        return start_daemon("--checkpoint-dir", str(tmp_path)).target

    losses, saved = both_halves(tmp_path / "ours", new_daemon)
    wanted, wanted_saved = both_halves(tmp_path / "theirs", str)
    np.testing.assert_allclose(losses, wanted, rtol=1e-3)
    assert saved.get_variable_to_shape_map() == wanted_saved.get_variable_to_shape_map()
    for name in saved.get_variable_to_shape_map():
        np.testing.assert_allclose(saved.get_tensor(name), wanted_saved.get_tensor(name), atol=1e-3)
