"""What users ask of a model: generating, chatting and scoring."""
