"""Keeps ordinary ``@app.agent``s safe on our consumer."""
