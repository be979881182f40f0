from surestep_cli import answering, options


def decline(
    run: answering.RunId,
    stack: answering.StackName,
    question: answering.QuestionId = None,
    note: answering.Note = "",
    as_json: options.Json = False,
) -> None:
    """Refuse the change that a waiting run's question shows."""
    answering.answer("decline", run, stack, question, note, as_json)
