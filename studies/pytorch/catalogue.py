"""Finding the library that builds a model of some name."""

import onnx

from xpusim.configs.errors import suggest
from xpusim.memory.errors import InvalidArgument
from xpusim.studies.pytorch import hugging_face, shapes, timm_models
from xpusim.studies.pytorch.libraries import install_hint, is_installed, library
from xpusim.studies.pytorch.network import Network
from xpusim.studies.pytorch.runs import ModelRun


def build(run: ModelRun) -> Network:
    """With its weights in no memory, where the library allows that."""
    listed = shapes.listed_models(run.folder)
    if row := listed.get(run.model.lower()):
        shape = shapes.shape_in(row)
        shape = shape._replace(layers=run.layers or shape.layers)
        return hugging_face.build(run, hugging_face.config_of_shape(shape, run.size))
    if is_installed("timm") and timm_models.has_model(run.model):
        return timm_models.build(run)
    if is_installed("transformers") and (
        config := hugging_face.config_named(run.model, run.folder)
    ):
        return hugging_face.build(run, config)
    for name in ("timm", "transformers"):
        if not is_installed(name):
            raise InvalidArgument(
                f"Models that {shapes.TABLE_NAME} does not list need {name}; {install_hint(name)}."
            )
    raise InvalidArgument(
        f"No model is called '{run.model}' in timm or {shapes.TABLE_NAME}, and it is neither a "
        "folder with a config.json nor OWNER/NAME on Hugging Face. "
        + suggest(run.model, [*listed, *library("timm").list_models()])
    )


def export(run: ModelRun) -> onnx.ModelProto:
    if timm_models.has_model(run.model):
        return timm_models.export(run)
    raise InvalidArgument(
        f"timm has no model called '{run.model}', and other libraries' models are run only on a "
        f"GPU. {suggest(run.model, library('timm').list_models())}"
    )
