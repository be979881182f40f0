from surestep_cli import answering, options


def approve(
    run: answering.RunId,
    stack: answering.StackName,
    question: answering.QuestionId = None,
    note: answering.Note = "",
    as_json: options.Json = False,
) -> None:
    """Let a waiting run make the change that its question shows."""
    answering.answer("approve", run, stack, question, note, as_json)
