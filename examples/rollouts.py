"""Sample answers in a batch, then score them as a trainer would, and find the very same logits."""

from arguments import parser_for

import spectralmc as smc
from spectralmc import llm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = llm.Chat([{"role": "user", "content": "Name one animal that lives in the sea."}])


def main(device: smc.Device) -> None:
    model = smc.unwrap(smc.run(llm.load(MODEL), device))

    samplings = [llm.Sampling(max_tokens=16, temperature=0.8, seed=seed) for seed in range(4)]
    requests = [llm.Request(QUESTION, sampling) for sampling in samplings]
    outcomes = smc.unwrap(smc.run(llm.generate_batch(model, requests, digest=True), device))
    answers = [smc.unwrap(outcome) for outcome in outcomes]

    passages = [llm.Passage(answer.tokens, prompt=QUESTION) for answer in answers]
    scores = smc.unwrap(smc.run(llm.score(model, passages, digest=True), device))

    same = 0
    for answer, scored in zip(answers, scores, strict=True):
        print(f"{scored.log_probability:8.3f} {answer.text!r}")
        same += scored.digest == answer.digest
    print(f"same logits when scored: {same} of {len(answers)}")


if __name__ == "__main__":
    main(parser_for(__doc__).parse_args().device)
