FROM python:3.12-slim
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[kubernetes,web]' \
    && useradd --uid 1000 --create-home rota
USER 1000
CMD ["rota", "controller"]
