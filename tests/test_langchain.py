import pytest
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import lshknn
from lshknn.langchain import LshknnVectorStore


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture(params=["embedded", "service", "cluster"])
    def vectorstore(self, request, tmp_path):
        with lshknn.connect(tmp_path if request.param == "embedded" else request.getfixturevalue(request.param)) as db:
            yield LshknnVectorStore(self.get_embeddings(), db)
            for name in db.names():
                db.drop(name)


class Points(Embeddings):
    def embed_query(self, text):
        return [float(word) for word in text.split()]

    def embed_documents(self, texts):
        return [*map(self.embed_query, texts)]


def test_filters_scores_and_variety_work_through_a_retriever(tmp_path):
    texts = ["1 0", "1 0.01", "1 1", "-1 0"]
    store = LshknnVectorStore.from_texts(texts, Points(), [{"n": n} for n in range(4)], store=tmp_path)

    def retrieved(kind, **options):
        retriever = store.as_retriever(search_type=kind, search_kwargs=options)
        return [document.metadata["n"] for document in retriever.invoke("1 0")]

    assert retrieved("similarity", k=2) == [0, 1]
    assert retrieved("similarity", k=2, filter={"n": {"$gt": 1}}) == [2, 3]
    assert retrieved("mmr", k=2, fetch_k=3, lambda_mult=0.1) == [0, 2]
    assert retrieved("similarity_score_threshold", score_threshold=0.9) == [0, 1]
    with pytest.raises(lshknn.InvalidInput, match="give one of"):
        store.delete()
    store.db.close()
