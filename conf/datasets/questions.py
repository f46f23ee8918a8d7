"""The preprocessor of questions.json."""


def one_for_each_answer(data, prefix):
    return [{"inputs": prefix + data["question"], "targets": answer} for answer in data["answers"]]
