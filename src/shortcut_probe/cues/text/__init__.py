"""What measures text, for the cues and for the searches that find them.

tokens.py       splits texts into tokens, and finds phrases in them
lexicon.py      counts the words of labelled texts, by label
embeddings.py   word vectors and sentence vectors, from a small public encoder
meaning.py      asks whether a word's meaning explains its link to a label
corpus.py       a sample of labelled rows, with its lexicon and meanings
"""
