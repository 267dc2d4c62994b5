"""The decoder, its tokenizer, and Hugging Face model folders."""
