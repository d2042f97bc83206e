"""Each kind of published training run: its executor on the meta device, and the inputs of one step."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import tilesim

BERT_SIZES = {
    "base": {},
    "large": {
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
    },
}


class Objective(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network.half().train()


class Classifying(Objective):
    def forward(self, images, labels):
        return F.cross_entropy(self.network(images.half() / 255).logits.float(), labels.long())


class Pretraining(Objective):
    """Only the masked tokens go through the head."""

    def forward(self, words, places, labels, follows):
        bert, heads = self.network.bert, self.network.cls
        hidden = bert.encoder(bert.embeddings(words))[0]
        masked = hidden.take_along_dim(places.long().unsqueeze(-1), 1)
        order_loss = F.cross_entropy(heads.seq_relationship(bert.pooler(hidden)), follows.long())
        word_loss = F.cross_entropy(heads.predictions(masked).flatten(0, 1), labels.long().flatten())
        return tilesim.identity_loss(word_loss + order_loss, "none")


class Answering(Objective):
    def forward(self, words, start, end):
        scores = self.network(words)
        losses = map(F.cross_entropy, (scores.start_logits, scores.end_logits), (start.long(), end.long()))
        return tilesim.identity_loss(torch.add(*losses), "none")


class Predicting(Objective):
    def forward(self, words, labels):
        return F.cross_entropy(self.network(words).logits.flatten(0, 1), labels.long().flatten())


def _checkpoints(layers):
    for layer in layers:
        layer.register_forward_hook(lambda _layer, _inputs, y: tilesim.recomputationCheckpoint(y))


def _configure(options, proportion, accumulation, replicas):
    """Gives the micro-batches of a step. All of these runs had half partials."""
    shares = proportion if isinstance(proportion, list) else [proportion] * 8
    options.setAvailableMemoryProportion({f"IPU{chip}": share for chip, share in enumerate(shares)})
    options.Precision.setPartialsType(torch.half)
    options.replicationFactor(replicas).Training.gradientAccumulation(accumulation)
    return accumulation * replicas


def _pipeline(options, layers, layers_per_chip, keeps_state):
    """Replicas share out the optimizer's state."""
    _checkpoints(layers)
    for layer, chip in zip(layers, np.repeat(range(len(layers_per_chip)), layers_per_chip), strict=True):
        tilesim.BeginBlock(layer, ipu_id=int(chip))
    options.setExecutionStrategy(tilesim.PipelinedExecution(tilesim.AutoStage.AutoIncrement))
    location = tilesim.TensorLocationSettings().useOnChipStorage(keeps_state)
    options.TensorLocations.setOptimizerLocation(location.useReplicatedTensorSharding(True))


def _integers(samples, *shapes):
    return [torch.zeros(samples, *shape, dtype=torch.int32) for shape in shapes]


def resnet50_training(options, batch, accumulation, replicas):
    from transformers import ResNetConfig, ResNetForImageClassification

    model = Classifying(ResNetForImageClassification(ResNetConfig(num_labels=1000)))
    stages = model.network.resnet.encoder.stages
    _checkpoints(stages[n].layers[block] for n, block in ((0, 0), (0, 2), (1, 0), (1, 2), (2, 0), (2, 3)))
    samples = batch * _configure(options, 0.15, accumulation, replicas)
    options.Training.enableRecomputation()
    optimizer = tilesim.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, loss_scaling=128)
    images = torch.zeros(samples, 3, 224, 224, dtype=torch.uint8)
    return tilesim.trainingModel(model, options, optimizer), [images, *_integers(samples, ())]


def bert_pretraining(
    options,
    size,
    tokens,
    masked,
    batch,
    accumulation,
    replicas,
    layers_per_chip,
    proportion,
    accumulator="float",
):
    from transformers import BertConfig, BertForPreTraining

    model = Pretraining(BertForPreTraining(BertConfig(attention_probs_dropout_prob=0, **BERT_SIZES[size])))
    samples = batch * _configure(options, proportion, accumulation, replicas)
    _pipeline(options, model.network.bert.encoder.layer, layers_per_chip, keeps_state=False)
    tilesim.BeginBlock(model.network.bert.pooler, ipu_id=0)
    optimizer = tilesim.optim.LAMB(
        model.parameters(), 1e-3, loss_scaling=64, accum_type=getattr(torch, accumulator)
    )
    inputs = _integers(samples, [tokens], [masked], [masked], [])
    return tilesim.trainingModel(model, options, optimizer), inputs


def bert_squad(options, tokens, batch, accumulation, replicas, layers_per_chip, proportion):
    from transformers import BertConfig, BertForQuestionAnswering

    model = Answering(
        BertForQuestionAnswering(BertConfig(attention_probs_dropout_prob=0, **BERT_SIZES["large"]))
    )
    samples = batch * _configure(options, proportion, accumulation, replicas)
    _pipeline(options, model.network.bert.encoder.layer, layers_per_chip, keeps_state=True)
    halves = dict.fromkeys(("accum_type", "first_order_momentum_accum_type"), torch.half)
    optimizer = tilesim.optim.AdamW(model.parameters(), 1e-4, **halves)
    return tilesim.trainingModel(model, options, optimizer), _integers(samples, [tokens], [], [])


def gpt2_training(options, accumulation, replicas):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = Predicting(GPT2LMHeadModel(GPT2Config(use_cache=False)))
    samples = _configure(options, 0.15, accumulation, replicas)
    _pipeline(options, model.network.transformer.h, [0, 4, 4, 4], keeps_state=False)
    tilesim.BeginBlock(model.network.lm_head, ipu_id=0)
    optimizer = tilesim.optim.AdamW(model.parameters(), 1e-4)
    return tilesim.trainingModel(model, options, optimizer), _integers(samples, [1024], [1024])


TRAINING_KINDS = {
    own.__name__: own for own in (resnet50_training, bert_pretraining, bert_squad, gpt2_training)
}
