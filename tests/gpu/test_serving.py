"""The server, quantised checkpoints, experts and the encoder, on a real GPU."""

import pytest

from tests.paths import BUILD
from tests.system.models import test_quantised as quantised
from tests.system.models import test_serving as serving
from tests.system.models.test_families import EXAMPLES, PROMPT, save_encoder
from tests.system.models.test_models import llama_shapes, save_checkpoint


@pytest.mark.filterwarnings("ignore::tx.Note")
def test_a_request_gets_the_tokens_that_it_gets_alone(gpu):
    save_checkpoint(llama_shapes())
    requests = serving.random_requests(60, 48)
    sizes = ("--users", 16, "--chunk", 16, "--context", 48, "--cache", 512)
    serve = type(gpu)(gpu.folder, BUILD / "examples/serve", *serving.MODEL, *sizes)
    done = serve.run(None, "--device", "cuda", "--tune", "off", input=serving.lines_of(requests))
    assert serving.answers(done) == serving.alone(requests)


@pytest.mark.parametrize(("family", "form"), [("dense", "awq"), ("experts", "fp8"), ("experts", "gptq")])
def test_a_quantised_checkpoint_agrees_with_the_reference(gpu, family, form):
    quantised.save_both(gpu.folder, family, form)
    for tokens in (PROMPT[:1], PROMPT):
        gpu.run(*quantised.arguments(family, *tokens), "--tune", "off", "--check")


def test_the_encoder_agrees_with_the_reference(gpu):
    save_encoder(gpu.folder)
    inputs = ("-i", "model=.", "-i", f"tokens={[PROMPT] * 12}", "-i", f"length={[11, 1, 6] * 4}")
    gpu.run(None, EXAMPLES / "encoder.tx", *inputs, "--tune", "off", "--check")
