"""How traces.jsonl was made: LangChain under OpenInference, with no ragtrace in it. Its search has no filter.

python record.py | ragtrace export - --output traces.jsonl
"""

from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from openinference.instrumentation import using_user
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

DOCUMENTS = {
    "leave": Document("Annual leave is 25 days.", metadata={"doc_id": "leave-policy"}),
    "revenue": Document("Revenue in the third quarter was 48.2 million.", metadata={"doc_id": "q3-results"}),
}


class Search(BaseRetriever):
    def _get_relevant_documents(self, query: str) -> list[Document]:
        return [document for word, document in DOCUMENTS.items() if word in query]


provider = TracerProvider(resource=Resource({"service.name": "assistant"}))
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
LangChainInstrumentor().instrument(tracer_provider=provider)

prompt = ChatPromptTemplate.from_template("Answer from {context}: {question}")
model = FakeListChatModel(responses=["25 days.", "48.2 million.", "48.2 million."])
chain = {"context": Search(), "question": RunnablePassthrough()} | prompt | model
for user, topic in [("intern", "annual leave"), ("analyst", "the revenue"), ("intern", "the revenue")]:
    with using_user(user):
        chain.invoke(f"What is {topic}?")
