// The references between tensors, storages and autograd nodes, for a snapshot of the heap.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

#include <string_view>
#include <variant>

#include "rtorchptr/cpp/private_members.h"
#include "rtorchptr/cpp/storage.h"
#include "rtorchptr/cpp/stream.h"
#include "rtorchptr/cpp/tensor.h"

namespace torch::autograd {
// From libtorch_python, whose headers would bring in Python's and pybind11's.
PyObject* functionToPyObject(const decltype(Edge::function)&);
}  // namespace torch::autograd

namespace rtorchptr {

RTORCHPTR_EXPOSE(NodeMutex, &torch::autograd::Node::mutex_);
RTORCHPTR_EXPOSE(SavedData, &torch::autograd::SavedVariable::data_);
RTORCHPTR_EXPOSE(SavedGradFn, &torch::autograd::SavedVariable::grad_fn_);

// It numbers each tensor, storage and node that it meets, and holds one reference to it. It runs no
// Python code. `src/ffi/parts.rs` describes each method, and has the same enums and `Facts`.
class Parts {
 public:
  enum Kind : uint8_t { kTensor, kStorage, kNode };
  enum Via : size_t { kOwn, kBase, kGrad, kGradFn, kNext, kVariable, kObject, kSparse };

  struct Facts {
    size_t class_id = 0;
    Void* object = nullptr;
    size_t address = 0;
    size_t nbytes = 0;
    c10::Device device = c10::kCPU;
    Kind kind;
    bool has_history = false;
    bool is_pinned = false;
    bool is_from_device_allocator = false;
  };

  size_t add_tensor(const TensorImpl& tensor) { return add(&tensor, at::Tensor(share(tensor))); }

  size_t add_storage(const StorageImpl& storage) {
    return add(&storage,
               c10::Storage(c10::intrusive_ptr<StorageImpl>::reclaim_copy(&cell(storage))));
  }

  size_t add_node(const Void* pointer) {
    const auto& node = *static_cast<const NodePtr*>(pointer);
    return add(node.get(), node);
  }

  void describe(size_t part, Void* out) const {
    std::visit([&](const auto& it) { new (out) Facts(facts_of(it)); }, parts_[part]);
  }

  size_t use_count(size_t part) const {
    return std::visit([](const auto& it) -> size_t { return it.use_count(); }, parts_[part]);
  }

  rust::Slice<const size_t> open(size_t part) {
    links_.clear();
    // By value, since a link may make the list grow.
    std::visit([&](auto it) { link_inside(it); }, parts_[part]);
    return {links_.data(), links_.size()};
  }

  rust::Slice<const size_t> open_grad(size_t part, bool may_dangle) {
    links_.clear();
    const auto* tensor = std::get_if<at::Tensor>(&parts_[part]);
    if (const auto* meta = tensor ? torch::autograd::impl::get_autograd_meta(*tensor) : nullptr) {
      may_dangle ? link_if_known(kGrad, meta->grad_) : link(kGrad, meta->grad_);
    }
    return {links_.data(), links_.size()};
  }

  rust::Slice<const size_t> open_saved(const Void* variable, bool may_dangle) {
    links_.clear();
    const auto& saved = *static_cast<const torch::autograd::SavedVariable*>(variable);
    if (may_dangle) {
      link_if_known(kOwn, saved.*member(SavedData{}));
      return {links_.data(), links_.size()};
    }
    link(kOwn, saved.*member(SavedData{}));
    link(kNext, saved.*member(SavedGradFn{}));
    try {
      if (const auto hooked = saved.retrieve_unpack_hook_data()) {
        for (const c10::SafePyObject* it : {&hooked->first, &hooked->second}) {
          const auto address = reinterpret_cast<size_t>(it->ptr(&it->pyinterpreter()));
          links_.insert(links_.end(), {kObject, address});
        }
      }
    } catch (const c10::Error&) {
      // The hooks are C++'s.
    }
    return {links_.data(), links_.size()};
  }

  bool try_lock(size_t part) const { return mutex_of(part).try_lock(); }
  void unlock(size_t part) const { mutex_of(part).unlock(); }

  Void* wrap_node(size_t part) const {
    return torch::autograd::functionToPyObject(std::get<NodePtr>(parts_[part]));
  }

 private:
  using NodePtr = decltype(torch::autograd::Edge::function);

  template <typename T>
  size_t add(const void* address, T&& part) {
    const auto [found, is_new] = numbers_.emplace(address, parts_.size());
    if (is_new) {
      parts_.emplace_back(std::forward<T>(part));
    }
    return found->second;
  }

  void link(size_t via, const at::Tensor& tensor) {
    if (tensor.defined()) {
      links_.insert(links_.end(), {via, add(tensor.unsafeGetTensorImpl(), tensor)});
    }
  }

  // It only compares the tensor's address.
  void link_if_known(size_t via, const at::Tensor& tensor) {
    if (const auto found = numbers_.find(tensor.unsafeGetTensorImpl()); found != numbers_.end()) {
      links_.insert(links_.end(), {via, found->second});
    }
  }

  void link(size_t via, const NodePtr& node) {
    // A field that is being reset still points to its node while the destructor waits for the GIL.
    if (node.use_count() > 0) {
      links_.insert(links_.end(), {via, add(node.get(), node)});
    }
  }

  void link_inside(const c10::Storage&) {}

  void link_inside(const at::Tensor& tensor) {
    using namespace torch::autograd;
    const TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (const c10::Storage& storage = impl->unsafe_storage()) {
      links_.insert(links_.end(), {kOwn, add(storage.unsafeGetStorageImpl(), storage)});
    } else if (const auto* coo = dynamic_cast<const at::SparseTensorImpl*>(impl)) {
      link(kSparse, coo->values());
      link(kSparse + 1, coo->indices());
    } else if (const auto* compressed = dynamic_cast<const at::SparseCsrTensorImpl*>(impl)) {
      const c10::Layout layout = compressed->layout_impl();
      const size_t first =
          kSparse + (layout == c10::kSparseCsr || layout == c10::kSparseBsr ? 2 : 4);
      link(kSparse, compressed->values());
      link(first, compressed->compressed_indices());
      link(first + 1, compressed->plain_indices());
    }
    const AutogradMeta* meta = impl::get_autograd_meta(tensor);
    if (!meta) {
      return;
    }
    link(kGradFn, meta->grad_fn_);
    if (const DifferentiableViewMeta* view = impl::get_view_autograd_meta(tensor)) {
      if (view->has_bw_view()) {
        link(kBase, view->get_backward_view().base_);
      }
      if (view->has_fw_view() && !view->shared_view_info()) {
        link(kBase, view->get_forward_view().base_);
      }
    }
  }

  void link_inside(const NodePtr& node) {
    using namespace torch::autograd;
    for (const Edge& edge : node->next_edges()) {
      link(kNext, edge.function);
    }
    link_hooks(node->tensor_pre_hooks());
    link_hooks(node->pre_hooks());
    link_hooks(node->post_hooks());
    if (typeid(*node) == typeid(AccumulateGrad)) {
      link(kVariable, static_cast<const AccumulateGrad&>(*node).variable);
    } else if (typeid(*node) == typeid(CopySlices)) {
      link(kNext, static_cast<const CopySlices&>(*node).fn);
    }
  }

  // Each of the classes in `python_hook.h`, which would bring in Python's headers, starts with a
  // dictionary of functions.
  template <typename Hook>
  void link_hooks(const std::vector<std::unique_ptr<Hook>>& hooks) {
    static_assert(sizeof(Hook) == sizeof(void*));
    for (const auto& owner : hooks) {
      const Hook* hook = owner.get();
      const std::string_view name = hook ? typeid(*hook).name() : "";
      if (name.starts_with("N5torch8autograd") && name.find("PyFunction") != name.npos) {
        links_.insert(links_.end(), {kObject, reinterpret_cast<const size_t*>(hook)[1]});
      }
    }
  }

  static Facts facts_of(const NodePtr& node) {
    return {.class_id = reinterpret_cast<size_t>(&typeid(*node)),
            .address = reinterpret_cast<size_t>(node.get()),
            .kind = kNode};
  }

  static Facts facts_of(const at::Tensor& tensor) {
    const TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
    Facts facts{
        .object = tensor_pyobject(impl), .kind = kTensor, .has_history = meta && meta->grad_fn_};
    if (tensor.is_mkldnn() && !tensor_calls_python(impl)) {
      facts.address = ask_onednn("mkldnn::data_ptr", tensor);
      facts.nbytes = ask_onednn("mkldnn::_nbytes", tensor);
    } else if (!impl.has_symbolic_sizes_strides() && impl.dtype_initialized()) {
      facts.nbytes = impl.numel_default() * impl.itemsize();
    }
    return facts;
  }

  static Facts facts_of(const c10::Storage& storage) {
    StorageImpl& impl = *storage.unsafeGetStorageImpl();
    const c10::DataPtr& bytes = impl._mutable_data_ptr_no_checks();
    Facts facts{.object = storage_pyobject(impl), .device = bytes.device(), .kind = kStorage};
    if (bytes.get() && !bytes.device().is_meta()) {
      facts.address = reinterpret_cast<size_t>(bytes.get());
      facts.nbytes = impl.sym_nbytes().maybe_as_int().value_or(0);
      facts.is_from_device_allocator = is_from_device_allocator(peek(bytes));
      facts.is_pinned =
          bytes.device().is_cpu() && is_pinned(static_cast<const uint8_t*>(bytes.get()));
    }
    return facts;
  }

  static size_t ask_onednn(const char* name, const at::Tensor& tensor) {
    std::vector<c10::IValue> stack{tensor};
    c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
    return stack.back().toInt();
  }

  std::mutex& mutex_of(size_t part) const {
    return (*std::get<NodePtr>(parts_[part])).*member(NodeMutex{});
  }

  std::vector<std::variant<at::Tensor, c10::Storage, NodePtr>> parts_;
  ska::flat_hash_map<const void*, size_t> numbers_;
  std::vector<size_t> links_;
};

inline std::unique_ptr<Parts> parts_new() noexcept {
  return std::make_unique<Parts>();
}

}  // namespace rtorchptr
