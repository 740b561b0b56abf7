"""What an evaluation measures besides its table of scores. Each study is a function of an `EvaluationContext`."""
