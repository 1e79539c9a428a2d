"""The trained demo, and the code that trains it."""

import torch
from transformers import AutoModelForObjectDetection

from detrt import ModelOptions
from detrt.model import training
from detrt.model.detector import RTDETR
from detrt.model.transformers_folder import DEMO, load_folder
from models import assert_close, pictures


def test_is_small_and_finds_unseen_shapes():
    model = load_folder(DEMO, ModelOptions()).model
    assert sum(path.stat().st_size for path in DEMO.iterdir()) <= 5_000_000
    assert model.decoder.config.hidden_dim // model.decoder.config.nhead == 32
    assert training.average_precision(model, images=200)["AP50"] >= 0.95


def test_training_lowers_the_loss_and_saves_what_transformers_loads(tmp_path):
    torch.manual_seed(0)
    model = RTDETR(training.demo_config())
    losses = list(training.train(model, 20))
    assert sum(losses[-5:]) < sum(losses[:5])
    training.save(model, tmp_path)
    images = pictures(1, (160, 160))
    with torch.no_grad():
        ours, theirs = model.eval()(images), AutoModelForObjectDetection.from_pretrained(tmp_path)(images)
    assert_close([ours["pred_logits"].sort(1).values], [theirs.logits.sort(1).values], 1e-3)
